package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
	"mctl/pkg/prune"
	"mctl/pkg/ui"
)

func (a *app) pruneCommand() *cobra.Command {
	var force, dryRun, discard bool
	command := &cobra.Command{
		Use:   "prune [FOLDER...]",
		Short: "Remove labs whose folder is gone or whose time is over",
		Long: `Lists the labs that you made from this host and whose folder is gone, whose --ttl is
over or whose "mctl test" was killed. After you confirm, it removes their machines,
disks, networks and forwarded ports, and runs no hook. It asks the
libvirt that "mctl up" would use here and this host's system and rootless daemons,
or only the one that --uri names.

A lab whose --ttl is over first brings its shared files to the host. If it cannot,
it stays, and prune exits 4. A lab that has moved is kept. So is one whose folder may
still exist, for example on a disk that is not mounted, unless you name that folder.`,
		Example: `  mctl prune
  mctl prune --dry-run --uri qemu+ssh://big/system
  mctl prune -f /mnt/lost/shop`,
		RunE: a.withOptions(func(ctx context.Context, o lab.Options, folders []string) error {
			view := a.view(ui.Options{Heartbeat: true})
			defer view.Close()
			o.Emit = view.Emit
			agree := func(orphans []prune.Orphan) (bool, error) {
				if err := a.listOrphans(orphans); err != nil || dryRun {
					return false, err
				}
				var paths []string
				for _, orphan := range orphans {
					if orphan.Kept == "" {
						paths = append(paths, withInstance(orphan.Path, orphan.Instance))
					}
				}
				if len(paths) == 0 {
					return false, nil
				}
				return true, a.confirm(ctx, force, "Remove the machines of")(slices.Compact(paths))
			}
			orphans, err := lab.Prune(ctx, o, lab.PruneOptions{Folders: folders, Discard: discard, Agree: agree})
			if a.json && orphans != nil {
				return errors.Join(err, a.encoder().Encode(map[string][]prune.Orphan{"labs": orphans}))
			}
			for _, orphan := range orphans {
				if orphan.Removed {
					fmt.Fprintf(a.Stderr, "removed %s (%s)\n", orphan.Lab, orphan.ID)
				}
			}
			return err
		}),
	}
	command.Flags().BoolVarP(&force, "force", "f", false, "do not ask")
	command.Flags().BoolVar(&dryRun, "dry-run", false, "only list them")
	discardFlag(command, &discard)
	return command
}

func (a *app) listOrphans(orphans []prune.Orphan) error {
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
		} else if orphan.Expired != "" {
			action = "remove: " + orphan.Expired
		}
		running := cmp.Or(strings.Join(orphan.Running, ","), "-")
		rows = append(rows, []string{orphan.Lab, orphan.ID, strings.Join(orphan.Machines, ","), running, orphan.URI, withInstance(orphan.Path, orphan.Instance), action})
	}
	return ui.Table(a.Stdout, []string{"LAB", "ID", "MACHINES", "RUNNING", "URI", "FOLDER", "ACTION"}, rows)
}
