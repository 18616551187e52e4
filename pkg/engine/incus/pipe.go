package incus

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"mctl/pkg/engine/incus/api"
)

// Incus 6.0 has no call that connects to a guest's port. A command in the guest does that instead,
// and the API carries its input and output.
var (
	//go:embed scripts/pipe.sh
	pipeScript string
	//go:embed scripts/pipe.py
	pipePython string
)

func openPipe(ctx context.Context, client *api.Client, instance string, to netip.AddrPort) (*api.Process, error) {
	return client.Exec(ctx, instance, "sh", "-c", pipeScript, "mctl-pipe", to.Addr().String(), fmt.Sprint(to.Port()), pipePython)
}

// whyEnded returns the failure of a pipe whose output has ended, if it has failed.
func whyEnded(ctx context.Context, p *api.Process) error {
	status, stderr, err := p.Wait(ctx)
	if status == 0 {
		return err
	}
	return errors.New(strings.ToLower(cmp.Or(stderr[strings.LastIndex(stderr, "\n")+1:], "the connection was refused or cut off")))
}

// PipeCommand is the first argument that makes the program a pipe to a guest's port, as OpenSSH's
// ProxyCommand and for the port forwarder. Its main must then call Pipe with the other arguments.
const PipeCommand = "_incus"

// pipeCommand needs no environment, as it goes into files that other programs read. The address follows it.
func (e *Engine) pipeCommand(instance string) []string {
	// Each is a word of its own even if it is empty, however often the line is split and joined.
	return []string{e.program, PipeCommand, "@" + e.target.Remote + "@" + e.target.SharedConfigDir, e.target.ConfigDir, e.target.Socket, e.target.Runtime, e.api.Project(), instance}
}

// Pipe joins the process's input and output to a guest's port, until the guest closes that.
func Pipe(ctx context.Context, args []string) error {
	if len(args) != 7 {
		return errors.New(PipeCommand + " is for mctl's own use")
	}
	instance := args[5]
	to, err := netip.ParseAddrPort(args[6])
	if err != nil {
		return err
	}
	remote, sharedConfigDir, _ := strings.Cut(strings.TrimPrefix(args[0], "@"), "@")
	client, err := api.New(api.Target{Remote: remote, SharedConfigDir: sharedConfigDir, ConfigDir: args[1], Socket: args[2], Runtime: args[3], Project: args[4]})
	if err != nil {
		return err
	}
	var p *api.Process
	if err := client.Do(ctx, "", func(ctx context.Context) (err error) {
		p, err = openPipe(ctx, client, instance, to)
		return err
	}); err != nil {
		return fmt.Errorf("%s: %w", instance, err)
	}
	defer context.AfterFunc(ctx, func() { p.Close() })()
	go func() {
		_, _ = io.Copy(p, os.Stdin) // if the guest has gone, the other direction says so
		_ = p.CloseWrite()
	}()
	if _, err = io.Copy(os.Stdout, p); err == nil {
		err = whyEnded(ctx, p)
	}
	if err != nil && ctx.Err() == nil { // OpenSSH ends its ProxyCommand with a signal
		return fmt.Errorf("%s: %w", to, err)
	}
	return nil
}

// A pipeConn is a pipe as a connection for SSH, which sets no deadlines.
type pipeConn struct {
	*api.Process
	output *bufio.Reader
	to     netip.AddrPort
}

// dialPipe connects to a server that speaks first, as sshd does. Nothing else shows that it has answered.
func dialPipe(ctx context.Context, client *api.Client, instance string, to netip.AddrPort) (net.Conn, error) {
	p, err := openPipe(ctx, client, instance, to)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { p.Close() })()
	conn := pipeConn{p, bufio.NewReader(p), to}
	if _, err = conn.output.Peek(1); err == nil {
		return conn, nil
	}
	defer p.Close()
	if errors.Is(err, io.EOF) {
		err = cmp.Or(whyEnded(ctx, p), errors.New("the connection was closed"))
	}
	return nil, err
}

func (c pipeConn) Read(into []byte) (int, error)  { return c.output.Read(into) }
func (pipeConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (c pipeConn) RemoteAddr() net.Addr           { return net.TCPAddrFromAddrPort(c.to) }
func (pipeConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (pipeConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (pipeConn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
