package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/machinefile"
	"mctl/pkg/plan"
	"mctl/pkg/step/ansible"
	"mctl/pkg/ui"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status [TARGET...]",
		Short: "Show the state and addresses of machines",
		Example: `  mctl status
  mctl status --json | jq -r '.machines[].ip'`,
		RunE: a.withResult(lab.Salvage, func(ctx context.Context, f lab.Folder, args []string) error {
			tellOfLocalFile(f)
			status, err := lab.ReadStatus(ctx, f, args)
			if err != nil {
				return err
			}
			if a.json {
				return a.encoder().Encode(status)
			}
			header := []string{"NAME", "STATE", "IP", "HOST", "PROVISIONED", "NETWORKS", "EDITED", "NOTES"}
			var rows [][]string
			for _, m := range status.Machines {
				var networks []string
				for _, name := range slices.Sorted(maps.Keys(m.Networks)) {
					networks = append(networks, name+"="+m.Networks[name])
				}
				rows = append(rows, []string{
					m.Name, string(m.State), cmp.Or(m.IP, "-"), m.Host, yesNo(m.Provisioned),
					strings.Join(networks, ","), describeChanges(m.Changes), strings.Join(m.Notes, "; "),
				})
			}
			return a.compactTable(header, rows)
		}),
	}
}

func describeChanges(changes []plan.Change) string {
	texts := make([]string, len(changes))
	for i, change := range changes {
		texts[i] = change.String()
	}
	return strings.Join(texts, "; ")
}

// compactTable prints rows without the columns that are empty in all of them.
func (a *app) compactTable(header []string, rows [][]string) error {
	for column := len(header) - 1; column > 0; column-- {
		if !slices.ContainsFunc(rows, func(row []string) bool { return row[column] != "" }) {
			header = slices.Delete(header, column, column+1)
			for i := range rows {
				rows[i] = slices.Delete(rows[i], column, column+1)
			}
		}
	}
	return ui.Table(a.Stdout, header, rows)
}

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

func (a *app) logsCommand() *cobra.Command {
	var follow bool
	command := &cobra.Command{
		Use:   "logs [TARGET...]",
		Short: "Print what machines wrote to their consoles since they started",
		Example: `  mctl logs db
  mctl logs --follow`,
		// Unlike withEvents, this exits when the reader closes the pipe.
		RunE: func(command *cobra.Command, args []string) error {
			return a.run(ui.Options{JSON: a.json}, lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
				return lab.Logs(ctx, f, args, follow)
			})(command, args)
		},
	}
	command.Flags().BoolVar(&follow, "follow", false, "keep printing until interrupted")
	return command
}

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

func (a *app) inventoryCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "inventory",
		Short:   "Print an Ansible inventory of the ready machines",
		Example: `  mctl inventory > inventory.yaml && ansible -i inventory.yaml all -m ping`,
		Args:    cobra.NoArgs,
		RunE: a.withResult(lab.Load, func(ctx context.Context, f lab.Folder, _ []string) error {
			inventory, err := lab.Inventory(ctx, f)
			if err != nil {
				return err
			}
			document, err := ansible.InventoryJSON(inventory)
			if err != nil {
				return err
			}
			return result(a, document, string(inventory))
		}),
	}
}
