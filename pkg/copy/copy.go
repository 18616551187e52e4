// Package copy moves files between the host and guests: `mctl cp` and
// one-way syncs, both as tar streams over an SSH connection.
package copy

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"mctl/pkg/guest"
	"mctl/pkg/ssh"
)

// stateFolder holds every machine's keys, so it is left out of uploads and syncs.
const stateFolder = ".mctl"

// A Guest is the far end of a copy.
type Guest struct {
	Client *ssh.Client
	User   string // who is logged in
	// Privileged reads and writes with root's rights.
	Privileged bool
}

// Line returns the command line that runs one of the scripts.
func (g Guest) Line(script string, args ...string) string {
	line := ssh.PortableLine(shellescape.QuoteCommand(append([]string{"sh", "-c", script, "sh"}, args...)))
	if g.Privileged {
		return guest.AsRoot(g.User, line)
	}
	return line
}

// guestPath returns a path that no program takes for an option. A session
// begins in the user's home, also under sudo.
func guestPath(name string) string {
	switch {
	case path.IsAbs(name):
		return name
	case name == "~":
		return "./"
	}
	return "./" + strings.TrimPrefix(name, "~/")
}

// nameOf returns the name under which a source arrives in a folder. It is "."
// for one that has none, such as `conf/.`, whose contents arrive instead.
func nameOf(source string) string {
	if name := path.Base(source); name != ".." && name != "/" {
		return name
	}
	return "."
}

// Cause strips the operation and the path from an error of the file system.
func Cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// StderrHead keeps the start of a program's stderr, where the first cause is.
type StderrHead struct{ text []byte }

func (c *StderrHead) Write(p []byte) (int, error) {
	const limit = 600
	c.text = append(c.text, p[:min(len(p), limit-len(c.text))]...)
	return len(p), nil
}

func (c *StderrHead) String() string {
	lines := strings.FieldsFunc(string(c.text), func(r rune) bool { return r == '\n' || r == '\r' })
	return strings.ToValidUTF8(strings.Join(lines, "; "), "?")
}

// Explain replaces a failed script's exit status with what the script printed.
func (c *StderrHead) Explain(err error) error {
	exit, exited := errors.AsType[*ssh.ExitError](err)
	switch {
	case !exited || len(c.text) == 0:
		return err
	case exit.Status == 127 && strings.Contains(c.String(), "tar"):
		return fmt.Errorf("copies need tar in the guest; install it there (%s)", c)
	case strings.Contains(c.String(), "Permission denied"):
		return fmt.Errorf("%w: %s", ErrDenied, c)
	}
	return errors.New(c.String())
}

// ErrDenied says that the guest's user lacks the rights for a copy.
var ErrDenied = errors.New("the guest refuses")
