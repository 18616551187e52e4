package cli

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mctl/pkg/event"
	"mctl/pkg/lab"
	"mctl/pkg/machinefile"
)

// completionTimeout keeps a daemon that does not answer from freezing the shell.
const completionTimeout = 3 * time.Second

func (a *app) completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish",
		Short: "Print the script that completes mctl's commands in a shell",
		Long: `The script completes commands and flags, and the lab's machines, groups, steps
and snapshots. The .deb and make install already install it.`,
		Example: `  source <(mctl completion bash)
  mctl completion zsh > "${fpath[1]}/_mctl"
  mctl completion fish > ~/.config/fish/completions/mctl.fish`,
		ValidArgs: []string{"bash", "zsh", "fish"},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(command *cobra.Command, args []string) error {
			a.started = true
			switch args[0] {
			case "bash":
				return command.Root().GenBashCompletionV2(a.Stdout, true)
			case "zsh":
				return command.Root().GenZshCompletion(a.Stdout)
			}
			return command.Root().GenFishCompletion(a.Stdout, true)
		},
	}
}

// addCompletions makes each command complete the arguments that its usage line names.
func (a *app) addCompletions(command *cobra.Command) {
	for _, child := range command.Commands() {
		a.addCompletions(child)
	}
	if command.Flags().Lookup("provision-with") != nil {
		_ = command.RegisterFlagCompletionFunc("provision-with", a.completeSteps) // fails only without the flag
	}
	if command.ValidArgsFunction == nil && command.ValidArgs == nil && !command.HasSubCommands() {
		command.ValidArgsFunction = a.completeArgument
	}
}

func (a *app) completeArgument(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	var names []string
	switch placeholder(command, len(args)) {
	case "TARGET":
		names = a.lookUp(command, targetNames)
	case "MACHINE":
		names = a.lookUp(command, machineNames)
	case "SNAPSHOT":
		names = a.lookUp(command, snapshotNames)
	case "SRC":
		return a.completeCopy(command, typed)
	case "", "NAME":
	default:
		return nil, cobra.ShellCompDirectiveDefault
	}
	return matching(names, args, "", typed), cobra.ShellCompDirectiveNoFileComp
}

// placeholder returns the word of the usage line that an argument stands for.
func placeholder(command *cobra.Command, position int) string {
	for i, word := range strings.Fields(command.Use)[1:] {
		if strings.Trim(word, "[") == "--" {
			break
		}
		if i == position || strings.Contains(word, "...") {
			return strings.Trim(word, "[].")
		}
	}
	return ""
}

// completeCopy offers "TARGET:" where one fits, and otherwise the host's files.
func (a *app) completeCopy(command *cobra.Command, typed string) ([]string, cobra.ShellCompDirective) {
	local, _ := filepath.Glob(filepath.Join(a.dir, typed) + "*")
	targets := matching(a.lookUp(command, targetNames), nil, "", typed)
	if typed == "" || len(local) > 0 || len(targets) == 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	for i := range targets {
		targets[i] += ":"
	}
	return targets, cobra.ShellCompDirectiveNoSpace | cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeSteps(command *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	cut := strings.LastIndex(typed, ",") + 1
	return matching(a.lookUp(command, stepNames), strings.Split(typed[:cut], ","), typed[:cut], typed[cut:]), cobra.ShellCompDirectiveNoFileComp
}

// matching returns the names that begin with typed and are not in taken, each with prefix in front.
func matching(names, taken []string, prefix, typed string) (matches []string) {
	for _, name := range names {
		if strings.HasPrefix(name, typed) && !slices.Contains(taken, name) {
			matches = append(matches, prefix+name)
		}
	}
	return matches
}

// lookUp loads the lab and returns names from it. It hides errors, because they would be printed in
// the middle of the line that the user is typing.
func (a *app) lookUp(command *cobra.Command, names func(context.Context, lab.Folder) []string) []string {
	o, err := a.options(command)
	if err != nil {
		return nil
	}
	o.Emit = func(event.Event) {}
	f, err := lab.Load(o)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
	defer cancel()
	return names(ctx, f)
}

func machineNames(_ context.Context, f lab.Folder) []string {
	return machinefile.Names(f.File.Machines)
}

func targetNames(_ context.Context, f lab.Folder) []string {
	names := append(machinefile.Names(f.File.Machines), "all")
	for _, group := range f.File.Groups {
		if group.Name != "all" {
			names = append(names, group.Name)
		}
	}
	return names
}

func stepNames(_ context.Context, f lab.Folder) (names []string) {
	for _, step := range f.File.Steps {
		names = append(names, step.Name)
	}
	return names
}

func snapshotNames(ctx context.Context, f lab.Folder) (names []string) {
	snapshots, _ := lab.Snapshots(ctx, f, nil)
	for _, snapshot := range snapshots {
		names = append(names, snapshot.Name)
	}
	return names
}
