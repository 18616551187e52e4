package cli

import (
	"context"
	"fmt"
	"net"
	"regexp"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/machinefile"
)

func (a *app) portCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "port [TARGET... | MACHINE GUEST_PORT]",
		Short: "List the ports that are forwarded to machines",
		Long:  `With a machine and one of its ports, such as 80 or 53/udp, it prints only ADDRESS:PORT.`,
		Example: `  mctl port
  curl "http://$(mctl port web 80)/"`,
		RunE: a.withResult(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
			if asksForOnePort(f.File, args) {
				p, err := lab.OnePort(ctx, f, args[0], args[1])
				if err != nil {
					return err
				}
				return result(a, p, net.JoinHostPort(p.Address, fmt.Sprint(p.Host))+"\n")
			}
			ports, err := lab.Ports(ctx, f, args)
			if err != nil {
				return err
			}
			header := []string{"MACHINE", "HOST", "GUEST", "PROTOCOL"}
			return list(a, "ports", ports, header, func(p lab.Port) []string {
				host := net.JoinHostPort(p.Address, fmt.Sprint(p.Host))
				return []string{p.Machine, host, fmt.Sprint(p.Guest), p.Protocol}
			})
		}),
	}
}

// asksForOnePort takes a number for a port, unless a machine or a group has that name.
func asksForOnePort(file *machinefile.Lab, args []string) bool {
	if len(args) != 2 || !regexp.MustCompile(`^\d+(/tcp|/udp)?$`).MatchString(args[1]) {
		return false
	}
	_, err := file.Select(args[1:])
	return err != nil
}
