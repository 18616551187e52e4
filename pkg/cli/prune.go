package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mctl/pkg/admin"
	"mctl/pkg/ui"
)

func (a *app) pruneCommand() *cobra.Command {
	var force, dryRun bool
	command := &cobra.Command{
		Use:   "prune [FOLDER...]",
		Short: "Remove labs whose folder is gone",
		Long: `Lists the labs that you made from this host and whose folder is gone, and after a
question removes their machines, disks, networks and forwarded ports. It asks the
libvirt that "mctl up" would use here and this host's system and rootless daemons,
or only the one that --uri names.

If you have moved a lab far, run "mctl up" or "mctl halt" in it first.
A lab whose folder may only be out of sight, as on a disk that is not mounted, is
kept unless you name that folder.`,
		Example: `  mctl prune
  mctl prune --dry-run --uri qemu+ssh://big/system
  mctl prune -f /mnt/lost/shop`,
		RunE: func(command *cobra.Command, folders []string) error {
			o, err := a.options(command)
			if err != nil {
				return err
			}
			view := a.view(ui.Options{Heartbeat: true})
			defer view.Close()
			o.Emit = view.Emit
			orphans, err := admin.Prune(command.Context(), o, folders, func(orphans []admin.Orphan) (bool, error) {
				if err := a.listOrphans(orphans); err != nil || dryRun {
					return false, err
				}
				var going []string
				for _, orphan := range orphans {
					if orphan.Kept == "" {
						going = append(going, orphan.Path)
					}
				}
				if len(going) == 0 {
					return false, nil
				}
				return true, a.confirm(command.Context(), force, "Remove the machines of")(slices.Compact(going))
			})
			if a.json && orphans != nil {
				return errors.Join(err, a.encoder().Encode(map[string][]admin.Orphan{"labs": orphans}))
			}
			for _, orphan := range orphans {
				if orphan.Removed {
					fmt.Fprintf(a.Stderr, "removed %s (%s)\n", orphan.Lab, orphan.ID)
				}
			}
			return err
		},
	}
	command.Flags().BoolVarP(&force, "force", "f", false, "do not ask")
	command.Flags().BoolVar(&dryRun, "dry-run", false, "only list them")
	return command
}

func (a *app) listOrphans(orphans []admin.Orphan) error {
	if a.json {
		return nil
	}
	if len(orphans) == 0 {
		_, err := fmt.Fprintln(a.Stderr, "no lab has lost its folder")
		return err
	}
	var rows [][]string
	for _, orphan := range orphans {
		action := "remove"
		if orphan.Kept != "" {
			action = "keep: " + orphan.Kept
		}
		rows = append(rows, []string{orphan.Lab, orphan.ID, strings.Join(orphan.Machines, ","), cmp.Or(strings.Join(orphan.Running, ","), "-"), orphan.URI, orphan.Path, action})
	}
	return ui.Table(a.Stdout, []string{"LAB", "ID", "MACHINES", "RUNNING", "URI", "FOLDER", "ACTION"}, rows)
}
