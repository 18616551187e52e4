//go:build realvm

package vm

import (
	"context"
	"fmt"
	"os"

	"go.uber.org/goleak"

	"mctl/pkg/cli"
)

// observedVariable turns the test binary into an mctl that fails if a goroutine
// outlives its command.
const observedVariable = "MCTL_TEST_OBSERVED"

func runObserved() int {
	status := cli.Run(context.Background(), cli.Process{
		Args: os.Args[1:], Environ: os.Environ(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, IgnoreClosedPipes: func() {},
	})
	if err := goleak.Find(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 70
	}
	return status
}

// observed runs that mctl, which must succeed, and returns all that it printed.
func (l *lab) observed(line string) string {
	l.t.Helper()
	self, err := os.Executable()
	if err != nil {
		l.t.Fatal(err)
	}
	command := l.program(self, words(line)...)
	command.Env = append(command.Env, observedVariable+"=1")
	return l.startProgram(command).exits(0).output()
}
