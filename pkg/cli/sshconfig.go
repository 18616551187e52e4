package cli

import (
	"context"

	"mctl/pkg/access"
	"mctl/pkg/workspace"

	"github.com/spf13/cobra"
)

func (a *app) sshConfigCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ssh-config [TARGET...]",
		Short:   "Print an OpenSSH configuration for the running machines",
		Example: `  mctl ssh-config > ssh.conf && ssh -F ssh.conf web1`,
		RunE: a.brief(workspace.Load, func(ctx context.Context, f workspace.Folder, args []string) error {
			config, err := access.SSHConfig(ctx, f, args)
			if err != nil {
				return err
			}
			return result(a, map[string]string{"config": config}, config)
		}),
	}
}
