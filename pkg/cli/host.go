package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mctl/pkg/admin"
	"mctl/pkg/event"
	"mctl/pkg/lab"
	"mctl/pkg/ui"
)

func (a *app) globalStatusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "global-status",
		Short: "List the machines of all labs",
		Long:  `Asks this host's system and rootless daemons, or the one that --uri names.`,
		Example: `  mctl global-status
  mctl global-status --uri qemu+ssh://big/system`,
		Args: cobra.NoArgs,
		RunE: a.withOptions(func(ctx context.Context, o lab.Options, _ []string) error {
			o.Emit = func(event.Event) {}
			machines, err := lab.GlobalStatus(ctx, o)
			if err != nil {
				return err
			}
			header := []string{"LAB", "NAME", "STATE", "URI", "FOLDER"}
			return list(a, "machines", machines, header, func(m lab.GlobalMachine) []string {
				return []string{m.Lab, m.Name, string(m.State), m.URI, withInstance(m.Path, m.Instance)}
			})
		}),
	}
}

func withInstance(folder, instance string) string {
	if instance == "" {
		return folder
	}
	return folder + " (instance " + instance + ")"
}

func (a *app) pruneCommand() *cobra.Command {
	var force, dryRun bool
	command := &cobra.Command{
		Use:   "prune [FOLDER...]",
		Short: "Remove labs whose folder is gone or whose time is over",
		Long: `Lists the labs that you made from this host and whose folder is gone, whose --ttl is
over or whose "mctl test" was killed. After you confirm, it removes their machines,
disks, networks and forwarded ports, and runs no hook. It asks the
libvirt that "mctl up" would use here and this host's system and rootless daemons,
or only the one that --uri names.

If you have moved a lab, run "mctl up" or "mctl halt" in it first.
A lab whose folder may still exist, for example on a disk that is not mounted, is
kept unless you name that folder.`,
		Example: `  mctl prune
  mctl prune --dry-run --uri qemu+ssh://big/system
  mctl prune -f /mnt/lost/shop`,
		RunE: a.withOptions(func(ctx context.Context, o lab.Options, folders []string) error {
			view := a.view(ui.Options{Heartbeat: true})
			defer view.Close()
			o.Emit = view.Emit
			orphans, err := lab.Prune(ctx, o, folders, func(orphans []lab.Orphan) (bool, error) {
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
			})
			if a.json && orphans != nil {
				return errors.Join(err, a.encoder().Encode(map[string][]lab.Orphan{"labs": orphans}))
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
	return command
}

func (a *app) listOrphans(orphans []lab.Orphan) error {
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

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check this host, and say how to fix what it lacks",
		Long: `Checks the backend and its socket, QEMU, KVM, firmware, networks and firewalls,
virtiofsd, the pool's space, memory, ssh and Ansible, and prints the command
that fixes each problem on this distribution. In a lab's folder it checks that
lab's backend, and what that lab needs. Exits 1 on a problem, and 0 on warnings.`,
		Example: `  mctl doctor
  mctl doctor --uri qemu+ssh://big/system
  mctl doctor --json | jq -r '.checks[].fix // empty'`,
		Args: cobra.NoArgs,
		RunE: a.withOptions(func(ctx context.Context, o lab.Options, _ []string) error {
			findings, err := admin.Doctor(ctx, o)
			if err != nil {
				return err
			}
			healthy := !slices.ContainsFunc(findings, func(f admin.Finding) bool { return f.Verdict == admin.Problem })
			err = result(a, struct {
				OK     bool            `json:"ok"`
				Checks []admin.Finding `json:"checks"`
			}{healthy, findings}, describeFindings(findings))
			if err == nil && !healthy {
				return errors.New("fix the problems above, and run `mctl doctor` again")
			}
			return err
		}),
	}
}

// describeFindings does not wrap lines, so that a fix can be copied and pasted.
func describeFindings(findings []admin.Finding) string {
	const indent = "\n         "
	var text strings.Builder
	for _, f := range findings {
		fmt.Fprintf(&text, "%-8s %s: %s", f.Verdict, f.Check, strings.ReplaceAll(f.Message, "\n", indent))
		if f.Fix != "" {
			text.WriteString(indent + "To fix it: " + f.Fix)
		}
		text.WriteString("\n")
	}
	return text.String()
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print mctl's version and commit",
		Example: `  mctl version
  mctl version --json | jq -r .commit`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			a.started = true
			b := thisBuild()
			return result(a, b, fmt.Sprintln("mctl version", b))
		},
	}
}

// A build says where this program came from. Scripts rely on its JSON fields.
type build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// thisBuild is what the Go toolchain derived from the checkout's tag and commit.
func thisBuild() build {
	b := build{Version: "(devel)", Commit: "unknown", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(info.Main.Version, b.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Commit = setting.Value
			}
		}
	}
	return b
}

func (b build) String() string {
	return fmt.Sprintf("%s (commit %.12s, %s, %s)", b.Version, b.Commit, b.Go, b.Platform)
}
