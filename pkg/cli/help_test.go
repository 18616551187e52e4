package cli

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// everyCommand returns a command and all below it, in the order of the help.
func everyCommand(parent *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{parent}
	for _, child := range listed(parent) {
		all = append(all, everyCommand(child)...)
	}
	return all
}

func TestHelpFitsANarrowTerminalAndLosesNoWord(t *testing.T) {
	for _, command := range everyCommand(Commands()) {
		wide := help(command, 100)
		for _, columns := range []int{40, 80} {
			text := help(command, columns)
			if strings.Join(strings.Fields(text), " ") != strings.Join(strings.Fields(wide), " ") {
				t.Errorf("at %d columns:\n%s\nat 100:\n%s", columns, text, wide)
			}
			for line := range strings.SplitSeq(text, "\n") {
				if len([]rune(line)) > columns && !strings.Contains(command.Example+"\n  "+usageLine(command), line) {
					t.Errorf("%s, at %d columns: %s", command.CommandPath(), columns, line)
				}
			}
		}
	}
}

func TestColorsAreOffWhenAsked(t *testing.T) {
	for variable, want := range map[string]bool{"TERM=xterm": true, "NO_COLOR=": true, "NO_COLOR=1": false, "NO_COLOR=0": false, "TERM=dumb": false} {
		a := app{Process: Process{Environ: []string{variable}}}
		if a.colors() != want {
			t.Errorf("with %s, colors are %t", variable, !want)
		}
	}
	if (&app{noColor: true}).colors() {
		t.Error("--no-color leaves colors on")
	}
}

func TestEveryCommandHasAGroupASummaryAndExamplesThatParse(t *testing.T) {
	// What follows a command in an example is the shell's.
	invocation := regexp.MustCompile(`\bmctl [^|>&)#\n]*`)
	quoted := regexp.MustCompile(`'[^']*'|"[^"]*"`)
	for _, command := range everyCommand(Commands()) {
		path := command.CommandPath()
		if command.Short == "" || !strings.Contains(command.Example, path) {
			t.Errorf("%s has the summary %q and the examples %q", path, command.Short, command.Example)
		}
		if command.Parent() == command.Root() && command.GroupID == "" {
			t.Errorf("%s is in no group", path)
		}
		for _, line := range invocation.FindAllString(quoted.ReplaceAllString(command.Example, "text"), -1) {
			if err := parse(protectOffset(strings.Fields(line)[1:])); err != nil {
				t.Errorf("%s: the example `%s`: %v", path, line, err)
			}
		}
	}
}

// parse takes a command line as far as running it.
func parse(args []string) error {
	root := Commands()
	for _, command := range everyCommand(root) {
		command.RunE = func(*cobra.Command, []string) error { return nil }
	}
	root.SetArgs(joinParallel(args))
	return root.Execute()
}
