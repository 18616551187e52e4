// Package ssh reaches guests: with a client of its own while they boot, and by
// describing them to OpenSSH for people and Ansible.
package ssh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"al.essio.dev/pkg/shellescape"

	"mctl/pkg/remedy"
)

// An Endpoint is all that it takes to log in to one machine.
type Endpoint struct {
	Host           string
	Port           int
	User           string
	KeyFile        string // the machine's own client key
	KnownHostsFile string // its pinned host key, and no other
	ForwardAgent   bool
	Jump           Jump // zero when the guest is reached directly
	// Proxy, if set, is a line for the shell that connects to the HOST:PORT that is appended to it.
	Proxy string
}

// Address returns the endpoint's host and port, for dialing.
func (e Endpoint) Address() string { return net.JoinHostPort(e.Host, strconv.Itoa(e.Port)) }

// An Option is one ssh_config setting. Its Value is quoted for OpenSSH, so it
// fits a configuration file and -o alike.
type Option struct{ Name, Value string }

// Options returns how OpenSSH is to authenticate the endpoint and itself: all
// but the host, port and user.
func (e Endpoint) Options() []Option {
	options := []Option{
		{"IdentityFile", quote(EscapeTokens(e.KeyFile))},
		{"IdentitiesOnly", "yes"},
		{"PreferredAuthentications", "publickey"},
		{"UserKnownHostsFile", quote(EscapeTokens(e.KnownHostsFile))},
		{"GlobalKnownHostsFile", "/dev/null"},
		{"StrictHostKeyChecking", "yes"},
		{"CheckHostIP", "no"},
		{"UpdateHostKeys", "no"},
		// These keep a connection in use, by which mctl tells a frozen guest from a busy one. OpenSSH
		// cannot tell them apart, so it never gives up by itself.
		{"ServerAliveInterval", "10"},
		{"ServerAliveCountMax", "100000"},
		// The post-quantum default costs an emulated guest most of a second.
		{"KexAlgorithms", "^curve25519-sha256"},
	}
	if e.ForwardAgent {
		options = append(options, Option{"ForwardAgent", "yes"})
	}
	if e.Proxy != "" {
		options = append(options, Option{"ProxyCommand", EscapeTokens(e.Proxy) + " %h:%p"})
	}
	if e.Jump != (Jump{}) {
		// Not ProxyJump: that hands a -F on to the jump, which would then miss
		// the user's own configuration.
		command := "ssh -W %h:%p " + EscapeTokens(shellescape.QuoteCommand(e.Jump.args()))
		options = append(options, Option{"ProxyCommand", command})
	}
	return options
}

// Config returns the endpoint as an ssh_config block for the host alias.
func (e Endpoint) Config(alias string) string {
	var b strings.Builder
	fmt.Fprintf(&b, "Host %s\n  HostName %s\n  Port %d\n  User %s\n", alias, e.Host, e.Port, quote(e.User))
	for _, o := range e.Options() {
		fmt.Fprintf(&b, "  %s %s\n", o.Name, o.Value)
	}
	return b.String()
}

// EscapeTokens keeps OpenSSH from expanding the percent signs in s.
func EscapeTokens(s string) string { return strings.ReplaceAll(s, "%", "%%") }

// CheckPath refuses the paths that OpenSSH has no way to quote.
func CheckPath(path string) error {
	if strings.Contains(path, "${") || strings.ContainsFunc(path, unicode.IsControl) {
		return fmt.Errorf("OpenSSH cannot read keys under %q, because the path holds \"${\" or a control character: rename the folder", path)
	}
	return nil
}

func quote(s string) string {
	if !strings.ContainsAny(s, " \t\"'\\#=") {
		return s
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(s) + `"`
}

// A Jump is the host through which guests are reached. User and Port are left
// to the user's OpenSSH configuration when they are zero.
type Jump struct {
	User string
	Host string
	Port int
}

// args returns the end of an ssh command line that names the jump host.
func (j Jump) args() []string {
	var args []string
	if j.User != "" {
		args = append(args, "-l", j.User)
	}
	if j.Port != 0 {
		args = append(args, "-p", strconv.Itoa(j.Port))
	}
	return append(args, "--", j.Host)
}

// Find returns the path of OpenSSH's client.
func Find() (string, error) { return remedy.Find("ssh", remedy.SSH) }

// Interactive runs OpenSSH for a person, on the host alias in configFile. It
// passes args on as they are, and runs command.Line if there is one. The status
// is the remote command's, or 255 if OpenSSH itself failed.
func Interactive(ctx context.Context, configFile, alias string, args []string, command Command) (status int, err error) {
	program, err := Find()
	if err != nil {
		return 0, err
	}
	// OpenSSH reads options after the host too, so args may be either options
	// or a command.
	args = append([]string{"-F", configFile, alias}, args...)
	if command.Line != "" {
		args = append(args, "--", command.Line)
	}
	process := exec.CommandContext(ctx, program, args...)
	process.Stdin, process.Stdout, process.Stderr = command.Stdin, command.Stdout, command.Stderr
	// SIGTERM lets it put the terminal back as it was.
	process.Cancel = func() error { return process.Process.Signal(syscall.SIGTERM) }
	err = process.Run()
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case ctx.Err() != nil:
		return 0, context.Cause(ctx)
	case exited && exit.Exited():
		return exit.ExitCode(), nil
	}
	return 0, err
}
