package cli

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/ui"
)

func (a *app) execCommand() *cobra.Command {
	var o lab.ExecOptions
	command := &cobra.Command{
		Use:   "exec [TARGET...] -- COMMAND...",
		Short: "Run a command on many machines at once",
		Long: `Runs the command on the targets, or on every running machine, and prints each
line after its machine's name. A single argument after -- is run by the shell. Several
are run as a program and its arguments, without expansion. Exits 1 if any failed.`,
		Example: `  mctl exec -- uptime
  mctl exec web --sudo -- 'systemctl restart nginx && echo $MCTL_MACHINE is back'
  mctl exec --json -- uname -r | jq -r '.results[].stdout'`,
		Args: func(command *cobra.Command, args []string) error {
			if _, words := splitAtDash(command, args); len(words) == 0 {
				return errors.New("give the command after --, as in `mctl exec web -- uptime`")
			}
			return nil
		},
	}
	command.RunE = a.withResult(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
		stderr := ui.New(ui.Options{Stdout: a.Stderr, Stderr: io.Discard})
		defer stderr.Close()
		o.Targets, o.Command = splitAtDash(command, args)
		o.Capture = a.json
		o.EmitStderr = stderr.Emit
		results, err := lab.Exec(ctx, f, o)
		if !a.json || results == nil {
			return err
		}
		return errors.Join(err, a.encoder().Encode(map[string][]lab.ExecResult{"results": results}))
	})
	command.Flags().BoolVar(&o.Sudo, "sudo", false, "run it as root")
	return command
}
