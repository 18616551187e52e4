package ssh

import (
	"bytes"
	"fmt"
	"io"
	"strings"
)

// sshd hands every command to the user's login shell. That may be fish or csh, and its
// start-up files may print.

// PortableLine returns a command line that has sh run a POSIX command line, and that every login
// shell reads alike. Further words on the line become further arguments of that command.
func PortableLine(posix string) string {
	var encoded strings.Builder
	for _, b := range []byte(posix + ` "$@"`) {
		// csh minds a newline and "!" even in single quotes, and fish a doubled backslash.
		if b < ' ' || b > '~' || strings.IndexByte("!\"$%'\\`", b) >= 0 {
			fmt.Fprintf(&encoded, `\%03o`, b)
		} else {
			encoded.WriteByte(b)
		}
	}
	return `sh -c 'eval "$(printf "` + encoded.String() + `")"' sh`
}

const (
	greetingEnd = "mctl: output begins\n"
	// EndGreeting is a script's first line, if its output goes through a GreetingFilter.
	EndGreeting = "echo 'mctl: output begins'\n"
)

// CutGreeting returns what a script printed after EndGreeting, or all if it never got that far.
func CutGreeting(output string) string {
	if _, own, found := strings.Cut(output, greetingEnd); found {
		return own
	}
	return output
}

// A GreetingFilter is CutGreeting for a stream.
type GreetingFilter struct {
	To     io.Writer
	held   []byte
	passed bool
}

func (f *GreetingFilter) Write(p []byte) (int, error) {
	if f.passed {
		return f.To.Write(p)
	}
	f.held = append(f.held, p...)
	if _, own, found := bytes.Cut(f.held, []byte(greetingEnd)); found {
		f.held = own
	} else if len(f.held) < 1<<20 { // no greeting is longer
		return len(p), nil
	}
	return len(p), f.Flush()
}

// Flush passes on what is held back. It may say why the script did not start.
func (f *GreetingFilter) Flush() (err error) {
	if len(f.held) > 0 {
		_, err = f.To.Write(f.held)
	}
	f.held, f.passed = nil, true
	return err
}
