package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/ssh"
)

func (a *app) sshCommand() *cobra.Command {
	var line string
	command := &cobra.Command{
		Use:   "ssh [MACHINE] [-- SSH-ARGS]",
		Short: "Open a shell on a machine, or run a command there",
		Long: `Runs OpenSSH with the machine's own key and pinned host key, and exits with the
remote command's status.`,
		Example: `  mctl ssh web1
  mctl ssh web1 -c 'uname -r'
  mctl ssh db -- -L 5432:localhost:5432`,
		Args: func(command *cobra.Command, args []string) error {
			if own, _ := splitAtDash(command, args); len(own) > 1 {
				return errors.New("name one machine, and give a command with -c")
			}
			return nil
		},
	}
	command.RunE = a.withResult(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
		target, raw := splitAtDash(command, args)
		status, err := lab.SSH(ctx, f, target, raw, ssh.Command{Line: line, Stdin: a.Stdin, Stdout: a.Stdout, Stderr: a.Stderr})
		if err == nil && status != 0 {
			return remoteStatus(status)
		}
		return err
	})
	command.Flags().StringVarP(&line, "command", "c", "", "run this `COMMAND` instead of a shell")
	return command
}
