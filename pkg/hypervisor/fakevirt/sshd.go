package fakevirt

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

// A login is a connection to one guest.
type login struct {
	*Daemon
	name  string // its domain's
	guest *guest
}

func (d *Daemon) serveGuest(conn net.Conn) {
	l, config := d.admit(conn)
	if config == nil {
		return
	}
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(l.guest.conns, conn)
	}()
	d.dawdle()
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	d.serving.Go(func() { ssh.DiscardRequests(requests) })
	for offer := range channels {
		if offer.ChannelType() != "session" {
			_ = offer.Reject(ssh.UnknownChannelType, "only sessions")
		} else if channel, requests, err := offer.Accept(); err == nil {
			d.serving.Go(func() { l.session(channel, requests) })
		}
	}
}

// admit finds the guest at the address that was dialled, if one answers there.
func (d *Daemon) admit(conn net.Conn) (login, *ssh.ServerConfig) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dom := d.leases[netip.MustParseAddrPort(conn.LocalAddr().String()).Addr()]
	if dom == nil || !dom.answers() {
		return login{}, nil
	}
	f := dom.guest.root.files
	host, err := ssh.ParsePrivateKey([]byte(f[hostKeyFile]))
	if err != nil {
		return login{}, nil
	}
	user, authorized := f[userFile], strings.Split(f[authorizedFile], "\n")
	config := &ssh.ServerConfig{
		Config: ssh.Config{KeyExchanges: []string{ssh.KeyExchangeCurve25519}}, // the cheapest
		PublicKeyCallback: func(meta ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
			if meta.User() != user || !slices.Contains(authorized, strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))) {
				return nil, errors.New("not authorized")
			}
			return &ssh.Permissions{}, nil
		},
	}
	config.AddHostKey(host)
	dom.guest.conns[conn] = true
	return login{d, dom.def.Name, dom.guest}, config
}

func (l login) session(channel ssh.Channel, requests <-chan *ssh.Request) {
	for request := range requests {
		var exec struct{ Line string }
		runs := request.Type == "exec" && ssh.Unmarshal(request.Payload, &exec) == nil
		_ = request.Reply(runs || request.Type == "pty-req", nil)
		if !runs {
			continue
		}
		l.dawdle()
		if output, status, err := l.exec(exec.Line, channel); err == nil {
			_, _ = io.WriteString(channel, output)
			_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{status}))
		}
		_ = channel.Close()
	}
}

func (l login) exec(line string, stdio io.ReadWriter) (output string, status uint32, err error) {
	var script string
	if strings.Contains(line, "sh -s") {
		if script, err = readScript(stdio); err != nil {
			return "", 0, err
		}
		line, _ = job(script)
	}
	step, work := "set-up "+l.name, func() { l.guest.root.files.setUp(script) }
	if wait, probing := input(script, "WAIT"); line != "" {
		step, work = "command "+l.name, func() { output, status = l.guest.root.files.run(line) }
	} else if probing {
		if wait != "" {
			time.Sleep(time.Until(l.guest.settled))
		}
		step, work = "", func() { output = l.guest.probe() }
	}
	err = l.step(step, func() error {
		work()
		return nil
	})
	return output, status, err
}

// readScript reads as `sh -s` would. A script that is cut off is an error.
func readScript(stdio io.ReadWriter) (string, error) {
	var script strings.Builder
	for buffer := make([]byte, 8<<10); ; {
		n, err := stdio.Read(buffer)
		script.Write(buffer[:n])
		text := script.String()
		if n > 0 && text == "echo\n" { // mctl waits for this before it sends the time
			_, err = io.WriteString(stdio, "\n")
		}
		if _, complete := job(text); complete || (err != nil && strings.HasSuffix(text, "\n}\n")) {
			return text, nil
		} else if err != nil {
			return "", err
		}
	}
}
