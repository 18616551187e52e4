package cli

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"mctl/pkg/access"
	"mctl/pkg/ui"
	"mctl/pkg/workspace"
)

func (a *app) execCommand() *cobra.Command {
	var o access.ExecOptions
	command := &cobra.Command{
		Use:   "exec [TARGET...] -- COMMAND...",
		Short: "Run a command on many machines at once",
		Long: `Runs the command on the targets, or on every running machine, and prints each
line after its machine's name. One word after -- is a line for the shell; several
are a program and its arguments, which nothing expands. Exits 1 if any failed.`,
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
	command.RunE = a.brief(workspace.Load, func(ctx context.Context, f workspace.Folder, args []string) error {
		stderr := ui.New(ui.Options{Stdout: a.Stderr, Stderr: io.Discard})
		defer stderr.Close()
		o.Targets, o.Command = splitAtDash(command, args)
		o.Capture, o.EmitStderr = a.json, stderr.Emit
		results, err := access.Exec(ctx, f, o)
		if !a.json || results == nil {
			return err
		}
		return errors.Join(err, a.encoder().Encode(struct {
			Results []access.ExecResult `json:"results"`
		}{results}))
	})
	command.Flags().BoolVar(&o.Sudo, "sudo", false, "run it as root")
	return command
}
