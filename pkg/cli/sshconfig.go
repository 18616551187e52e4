package cli

import (
	"context"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
)

func (a *app) sshConfigCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ssh-config [TARGET...]",
		Short:   "Print an OpenSSH configuration for the running machines",
		Example: `  mctl ssh-config > ssh.conf && ssh -F ssh.conf web1`,
		RunE: a.withResult(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
			config, err := lab.SSHConfig(ctx, f, args)
			if err != nil {
				return err
			}
			return result(a, map[string]string{"config": config}, config)
		}),
	}
}
