package guesttest

import (
	"context"
	"errors"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

// A Server is the sshd of one running guest.
type Server struct {
	Files Files
	Roots *Roots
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
	ctx, hangUp := context.WithCancel(context.Background())
	var running sync.WaitGroup
	defer running.Wait()
	defer hangUp()
	for request := range requests {
		var exec struct{ Line string }
		runs := request.Type == "exec" && ssh.Unmarshal(request.Payload, &exec) == nil
		_ = request.Reply(runs || request.Type == "pty-req", nil)
		if !runs {
			continue
		}
		running.Go(func() {
			s.Pause()
			if status, err := s.exec(ctx, exec.Line, channel); err == nil {
				_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(status)}))
			}
			_ = channel.Close()
		})
	}
}

func (s Server) exec(ctx context.Context, line string, channel ssh.Channel) (status int, err error) {
	// mctl sends these to every machine, and a lab of a thousand should not need a process for each.
	if line == "true" || line == "sync" {
		return 0, s.Do("command", func() {})
	}
	if !readsScript.MatchString(line) {
		return s.run(ctx, line, channel, channel, channel.Stderr())
	}
	script, err := readScript(channel)
	if err != nil {
		return 0, err
	}
	if isJob(script) {
		return s.run(ctx, line, io.MultiReader(strings.NewReader(script), channel), channel, channel.Stderr())
	}
	return 0, s.imitate(script, channel)
}

var readsScript = regexp.MustCompile(`(^| )sh -s( \S+)*$`)

// isJob reports whether a text begins an ssh.Job, which holds a user's command.
func isJob(script string) bool { return strings.Contains(script, "\nrun_program() {") }

// imitate does what one of mctl's own scripts would.
func (s Server) imitate(script string, stdout io.Writer) error {
	var output string
	step, work := "set-up", func() { s.Files.SetUp(script) }
	if wait, probing := input(script, "WAIT"); probing {
		if wait != "" {
			time.Sleep(time.Until(s.Settled))
		}
		step, work = "", func() { output = s.probe() }
	} else if _, rekeys := input(script, "OLD_KEY"); rekeys {
		step, work = "rekey", func() { s.Files.rekey(script) }
	}
	if err := s.Do(step, work); err != nil {
		return err
	}
	_, err := io.WriteString(stdout, output)
	return err
}

// readScript reads as `sh -s` would, but only the start of a job. A script that is cut off is an error.
func readScript(stdio io.ReadWriter) (string, error) {
	var script strings.Builder
	for buffer := make([]byte, 8<<10); ; {
		n, err := stdio.Read(buffer)
		script.Write(buffer[:n])
		text := script.String()
		// While it sets a clock, mctl keeps stdin open for its orders. A fake guest has the host's clock, and asks for none.
		ended := err != nil || strings.HasPrefix(strings.TrimPrefix(text, "echo 'mctl: output begins'\n"), "exec 3<&0\n")
		if isJob(text) || (ended && strings.HasSuffix(text, "\n}\n")) {
			return text, nil
		} else if err != nil {
			return "", err
		}
	}
}
