package ssh

import (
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
