package cli

import (
	"context"
	"net"
	"strconv"

	"github.com/spf13/cobra"

	"mctl/pkg/access"
	"mctl/pkg/ui"
	"mctl/pkg/workspace"
)

func (a *app) portCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "port [TARGET...]",
		Short:   "List the ports that are forwarded to machines",
		Example: `  mctl port web`,
		RunE: a.brief(workspace.Load, func(ctx context.Context, f workspace.Folder, args []string) error {
			ports, err := access.Ports(ctx, f, args)
			if err != nil {
				return err
			}
			if a.json {
				return a.encoder().Encode(struct {
					Ports []access.Port `json:"ports"`
				}{ports})
			}
			var rows [][]string
			for _, p := range ports {
				rows = append(rows, []string{p.Machine, net.JoinHostPort(p.Address, strconv.Itoa(int(p.Host))), strconv.Itoa(int(p.Guest)), p.Protocol})
			}
			return ui.Table(a.Stdout, []string{"MACHINE", "HOST", "GUEST", "PROTOCOL"}, rows)
		}),
	}
}
