package guesttest

import (
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

// A Server is the sshd of one running guest.
type Server struct {
	Files Files
	MACs  []string
	// Settled is when its cloud-init has finished.
	Settled time.Time
	// Do runs work under the lock that guards Files. change names it, unless it only reads.
	Do func(change string, work func()) error
	// Pause is called where a real guest would take time.
	Pause func()
}

// Config returns who may log in now, or nil if sshd cannot start. The caller holds the lock.
func (s Server) Config() *ssh.ServerConfig {
	host, err := ssh.ParsePrivateKey([]byte(s.Files[hostKeyFile]))
	if err != nil {
		return nil
	}
	user, authorized := s.Files[userFile], strings.Split(s.Files[authorizedFile], "\n")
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
	return config
}

// Serve answers one connection until it ends.
func (s Server) Serve(conn net.Conn, config *ssh.ServerConfig) {
	if config == nil {
		return
	}
	s.Pause()
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() { ssh.DiscardRequests(requests) })
	for offer := range channels {
		if offer.ChannelType() != "session" {
			_ = offer.Reject(ssh.UnknownChannelType, "only sessions")
		} else if channel, requests, err := offer.Accept(); err == nil {
			serving.Go(func() { s.session(channel, requests) })
		}
	}
}

func (s Server) session(channel ssh.Channel, requests <-chan *ssh.Request) {
	for request := range requests {
		var exec struct{ Line string }
		runs := request.Type == "exec" && ssh.Unmarshal(request.Payload, &exec) == nil
		_ = request.Reply(runs || request.Type == "pty-req", nil)
		if !runs {
			continue
		}
		s.Pause()
		if output, status, err := s.exec(exec.Line, channel); err == nil {
			_, _ = io.WriteString(channel, output)
			_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{status}))
		}
		_ = channel.Close()
	}
}

func (s Server) exec(line string, stdio io.ReadWriter) (output string, status uint32, err error) {
	var script string
	if strings.Contains(line, "sh -s") {
		if script, err = readScript(stdio); err != nil {
			return "", 0, err
		}
		line, _ = job(script)
	}
	step, work := "set-up", func() { s.Files.SetUp(script) }
	wait, probing := input(script, "WAIT")
	if line != "" {
		step, work = "command", func() { output, status = s.Files.run(line) }
	} else if probing {
		if wait != "" {
			time.Sleep(time.Until(s.Settled))
		}
		step, work = "", func() { output = s.probe() }
	} else if _, rekeys := input(script, "OLD_KEY"); rekeys {
		step, work = "rekey", func() { s.Files.rekey(script) }
	}
	err = s.Do(step, work)
	return output, status, err
}

// readScript reads as `sh -s` would. A script that is cut off is an error.
func readScript(stdio io.ReadWriter) (string, error) {
	var script strings.Builder
	for buffer := make([]byte, 8<<10); ; {
		n, err := stdio.Read(buffer)
		script.Write(buffer[:n])
		text := script.String()
		// While it sets a clock, mctl keeps stdin open for its orders. A fake guest has the host's clock, and asks for none.
		ended := err != nil || strings.HasPrefix(strings.TrimPrefix(text, "echo 'mctl: output begins'\n"), "exec 3<&0\n")
		if _, complete := job(text); complete || (ended && strings.HasSuffix(text, "\n}\n")) {
			return text, nil
		} else if err != nil {
			return "", err
		}
	}
}
