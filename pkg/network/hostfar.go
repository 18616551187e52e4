package network

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"mctl/pkg/model"
	"mctl/pkg/ssh"
)

// On a remote hypervisor, OpenSSH alone could listen only on the loopback address, where guests cannot
// connect and all of that host's users can. So it forwards a private socket, and this program listens.
//
//go:embed entrance.py
var farEntrance string

// heartbeat is how often that program is told that the relay is still there, and how soon it is started again.
const heartbeat = 3 * time.Second

// openFarEntrance returns once the hypervisor's host listens. The loop keeps that so, also after the link was lost.
func (c hostConfig) openFarEntrance(ctx context.Context) (loop func(context.Context), err error) {
	keep, err := c.startFarEntrance(ctx)
	return func(ctx context.Context) {
		keep(ctx)
		for sleep(ctx, heartbeat) {
			if keep, err := c.startFarEntrance(ctx); err != nil {
				logFailure(err)
			} else {
				keep(ctx)
			}
		}
	}, err
}

// startFarEntrance runs the program once. keep returns when that has ended, and ends it with its context.
// The program also ends if the relay is killed, since its input does.
func (c hostConfig) startFarEntrance(ctx context.Context) (keep func(context.Context), err error) {
	far := "/tmp/mctl-" + rand.Text() + ".sock"
	program := []string{"python3", "-ISc", farEntrance, far, c.Subnet.String(), model.Gateway(c.Subnet).String()}
	for _, port := range c.ports() {
		program = append(program, fmt.Sprint(port))
	}
	options := []string{"-T", "-R", far + ":./" + filepath.Base(c.Socket)} // the folder's path may have a colon
	for _, option := range []string{"BatchMode=yes", "ControlPath=none", "ConnectTimeout=20", "ServerAliveInterval=5", "ServerAliveCountMax=3"} {
		options = append(options, "-o", option)
	}
	cmd := exec.CommandContext(ctx, c.Via[0], slices.Concat(options, c.Via[1:], []string{ssh.PortableLine("exec " + shellescape.QuoteCommand(program))})...)
	var stderr firstBytes
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = filepath.Dir(c.Socket), &stderr, time.Second
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	cmd.Cancel = input.Close
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	for lines := bufio.NewScanner(output); lines.Scan(); { // a login may print a greeting first
		if strings.HasSuffix(lines.Text(), "mctl: listening") {
			return func(ctx context.Context) { keepAlive(ctx, cmd, input) }, nil
		}
	}
	_ = cmd.Wait() // its message says more than its status
	return nil, fmt.Errorf("listening on the hypervisor's host, which needs python3 and an SSH login without a prompt: %s", bytes.TrimSpace(stderr))
}

func keepAlive(ctx context.Context, cmd *exec.Cmd, input io.WriteCloser) {
	for sleep(ctx, heartbeat) {
		if _, err := io.WriteString(input, "\n"); err != nil {
			break
		}
	}
	input.Close()
	defer time.AfterFunc(replyTimeout/2, func() { _ = cmd.Process.Kill() }).Stop()
	_ = cmd.Wait() // so that the ports are free for a successor
}
