package api

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/coder/websocket"
	"golang.org/x/sync/errgroup"
)

// A Process is a command that runs in an instance, as root. Read gives its output, and Write feeds its input.
type Process struct {
	client    *Client
	operation Operation
	// life ends with Close. The context of Exec bounds only the start.
	life                  context.Context
	end                   context.CancelFunc
	stdin, stdout, stderr *websocket.Conn
	message               io.Reader // what is left of the last one on stdout
	ended                 bool
	complaints            bytes.Buffer // to be read once complained is closed
	complained            chan struct{}
}

// Exec starts a command. Incus logs its arguments, so secrets go into its input.
func (c *Client) Exec(ctx context.Context, instance string, command ...string) (*Process, error) {
	operation, err := Begin(ctx, c, http.MethodPost, At("instances", instance, "exec"), struct {
		Command []string `json:"command"`
		Wait    bool     `json:"wait-for-websocket"`
	}{command, true})
	if err != nil {
		return nil, err
	}
	p := &Process{client: c, operation: operation, complained: make(chan struct{})}
	p.life, p.end = context.WithCancel(context.Background())
	var dials errgroup.Group
	for number, stream := range map[string]**websocket.Conn{"0": &p.stdin, "1": &p.stdout, "2": &p.stderr} {
		dials.Go(func() error {
			address := c.url(At("operations", operation.ID, "websocket").With("secret", operation.Metadata.Secrets[number]))
			conn, _, err := websocket.Dial(ctx, address, &websocket.DialOptions{HTTPClient: c.http})
			if err != nil {
				return c.noAnswer(ctx, err)
			}
			conn.SetReadLimit(-1)
			*stream = conn
			return nil
		})
	}
	if err := dials.Wait(); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	p.stdin.CloseRead(p.life) // which answers pings
	go p.readComplaints()
	return p, nil
}

func (p *Process) readComplaints() {
	defer close(p.complained)
	for {
		kind, text, err := p.stderr.Read(p.life)
		if err != nil || kind != websocket.MessageBinary {
			return
		}
		const enough = 4 << 10
		p.complaints.Write(text)
		p.complaints.Next(max(0, p.complaints.Len()-enough))
	}
}

func (p *Process) Read(into []byte) (int, error) {
	for !p.ended {
		if p.message != nil {
			n, err := p.message.Read(into)
			if !errors.Is(err, io.EOF) {
				return n, err
			}
			if p.message = nil; n > 0 {
				return n, nil
			}
		}
		kind, message, err := p.stdout.Reader(p.life)
		if err != nil && websocket.CloseStatus(err) != websocket.StatusNormalClosure {
			return 0, &linkError{p.client.Where, err}
		}
		// A text message marks the end of a stream.
		p.message, p.ended = message, err != nil || kind != websocket.MessageBinary
	}
	return 0, io.EOF
}

func (p *Process) Write(data []byte) (int, error) {
	if err := p.stdin.Write(p.life, websocket.MessageBinary, data); err != nil {
		return 0, &linkError{p.client.Where, err}
	}
	return len(data), nil
}

// CloseWrite ends the command's input.
func (p *Process) CloseWrite() error { return p.stdin.Write(p.life, websocket.MessageText, nil) }

// Wait returns the command's exit status and the end of what it wrote to stderr. Its output has to be read first.
func (p *Process) Wait(ctx context.Context) (status int, stderr string, _ error) {
	select {
	case <-ctx.Done():
		return 0, "", context.Cause(ctx)
	case <-p.complained:
	}
	_ = p.Close() // Incus ends the operation only once the streams are closed
	operation, err := p.client.Wait(ctx, p.operation)
	switch status = operation.Metadata.Return; { // Incus takes two statuses for failures of its own
	case Says(err, "Command not executable"):
		status, err = 126, nil
	case Says(err, "Command not found"):
		status, err = 127, nil
	}
	return status, strings.TrimSpace(p.complaints.String()), err
}

// Close drops the streams. The command sees the end of its input.
func (p *Process) Close() error {
	p.end()
	for _, stream := range []*websocket.Conn{p.stdin, p.stdout, p.stderr} {
		if stream != nil {
			_ = stream.CloseNow() // it may be closed already
		}
	}
	return nil
}
