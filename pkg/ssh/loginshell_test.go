package ssh

import (
	"os/exec"
	"strings"
	"testing"

	"al.essio.dev/pkg/shellescape"
)

func TestEveryLoginShellReadsAPortableLineAlike(t *testing.T) {
	t.Parallel()
	const text = "it's \"$HOME\" `id` !! 100% \\\\ \\n *\n\te\u0301 (a) {b,c} ~ #"
	line := PortableLine("A=1; for a in "+shellescape.Quote(text)+`; do printf '%s|' "$a$A"; done; echo`) + " more"
	for _, shell := range []string{"dash", "bash", "zsh", "fish", "tcsh"} {
		command := exec.Command(shell, "-c", line)
		command.Env = append(command.Environ(), "HOME="+t.TempDir())
		output, err := command.Output()
		if want := text + "1|more\n"; err != nil || string(output) != want {
			t.Errorf("%s printed %q (%v), want %q", shell, output, err, want)
		}
	}
}

func TestAGreetingIsCutOffHoweverItArrives(t *testing.T) {
	t.Parallel()
	for stream, want := range map[string]string{
		"Good morning\n" + greetingEnd + "data": "data",
		"no newline" + greetingEnd + "data":     "data",
		greetingEnd + "data" + greetingEnd:      "data" + greetingEnd,
		"This account is not available.\n":      "This account is not available.\n",
	} {
		var got strings.Builder
		filter := GreetingFilter{To: &got}
		for _, b := range []byte(stream) {
			if _, err := filter.Write([]byte{b}); err != nil {
				t.Fatal(err)
			}
		}
		if err := filter.Flush(); err != nil || got.String() != want || CutGreeting(stream) != want {
			t.Errorf("%q became %q and %q (%v), want %q", stream, got.String(), CutGreeting(stream), err, want)
		}
	}
}
