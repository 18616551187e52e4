package guest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"mctl/pkg/ssh"
)

// withClock sets the guest's clock and then runs a script as root, in one
// session. The time is read only when the guest's shell says that it is there,
// since getting that far can take a busy guest seconds.
func (g Guest) withClock(ctx context.Context, client *ssh.Client, script string) (string, error) {
	out := &signalling{written: make(chan struct{})}
	defer out.signal() // so that the reader below ends with the session
	rest := sync.OnceValue(func() io.Reader {
		<-out.written
		now := time.Now().Round(time.Second).Unix() // BusyBox takes no fraction
		return strings.NewReader(fmt.Sprintf("date -u -s @%d >/dev/null || exit\n%s%s", now, ssh.EndGreeting, script))
	})
	stdin := io.MultiReader(strings.NewReader("echo\n"), readerFunc(func(p []byte) (int, error) { return rest().Read(p) }))
	started := time.Now()
	var stderr strings.Builder
	err := client.Run(ctx, ssh.Command{Line: AsRoot(g.Record.User, "sh -s"), Stdin: stdin, Stdout: out, Stderr: &stderr})
	if exit, failed := errors.AsType[*ssh.ExitError](err); failed {
		exit.Detail = strings.Join(strings.Fields(stderr.String()), " ")
	}
	logScript(ctx, script, started, err)
	if err != nil {
		return "", fmt.Errorf("setting its clock: %w", err)
	}
	return g.passWarnings(ssh.CutGreeting(out.text.String())), nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// signalling keeps what is written to it, and tells when that begins.
type signalling struct {
	text    bytes.Buffer
	once    sync.Once
	written chan struct{}
}

func (s *signalling) signal() { s.once.Do(func() { close(s.written) }) }

func (s *signalling) Write(p []byte) (int, error) {
	s.signal()
	return s.text.Write(p)
}
