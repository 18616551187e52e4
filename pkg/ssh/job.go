package ssh

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

//go:embed job.sh
var jobScript string

// JobShell is the command line that takes a Job, as the login user.
const JobShell = "sh -s"

// A Job is work for a guest that ends when its connection does. Its stdin is
// empty. ScriptJob, LineJob and ProgramJob make one.
type Job struct {
	// Env has valid variable names for keys. Its values reach the guest in no
	// argument list and no file.
	Env            map[string]string
	Stdout, Stderr io.Writer

	call []string // one of job.sh's functions, and its arguments
}

// ProgramJob runs a program with arguments that no shell expands.
func ProgramJob(words []string) Job { return Job{call: append([]string{"run_program"}, words...)} }

// LineJob runs a line with bash, or with sh where there is no bash.
func LineJob(line string) Job { return Job{call: []string{"run_line", line}} }

// ScriptJob runs a script with the interpreter on its #! line, or else with
// LineJob's shell. The script is in a private file for as long as it runs.
func ScriptJob(text string, args []string) Job {
	var interpreter, option string
	if line, found := strings.CutPrefix(text, "#!"); found {
		line, _, _ = strings.Cut(line, "\n")
		interpreter = strings.TrimSpace(line)
		// As for the kernel, all that follows the interpreter is one argument.
		if i := strings.IndexAny(interpreter, " \t"); i >= 0 {
			interpreter, option = interpreter[:i], strings.TrimSpace(interpreter[i:])
		}
	}
	return Job{call: append([]string{"run_script", "mctl-" + rand.Text()[:12], text, interpreter, option}, args...)}
}

// RunJob runs a job and fails as Run does. shell is JobShell, or a command line
// that runs JobShell with other rights.
func (c *Client) RunJob(ctx context.Context, shell string, job Job) error {
	var exports strings.Builder
	for _, name := range slices.Sorted(maps.Keys(job.Env)) {
		fmt.Fprintf(&exports, "export %s\n", shellescape.Quote(name+"="+job.Env[name]))
	}
	// The braces keep a text that is cut off from running.
	text := fmt.Sprintf("{\n%s%s\nexport_values() {\n:\n%s}\n%s\n}\n", EndGreeting, jobScript, &exports, shellescape.QuoteCommand(job.call))
	held, release := io.Pipe()
	defer release.Close()
	stdout := &GreetingFilter{To: cmp.Or[io.Writer](job.Stdout, io.Discard)}
	err := c.Run(ctx, Command{Line: shell, Stdin: io.MultiReader(strings.NewReader(text), held), Stdout: stdout, Stderr: job.Stderr})
	return cmp.Or(err, stdout.Flush())
}

// sshd hands every command to the user's login shell. That may be fish or csh, and its
// start-up files may print.

// PortableLine returns a command line that has sh run a POSIX command line, and that every login
// shell reads alike. Further words on the line become further arguments of that command.
func PortableLine(posix string) string {
	var encoded strings.Builder
	for _, b := range []byte(posix + ` "$@"`) {
		// Even in single quotes, csh interprets a newline and "!", and fish a doubled backslash.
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
	f.held = nil
	f.passed = true
	return err
}
