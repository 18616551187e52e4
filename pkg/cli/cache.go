package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"mctl/pkg/cache"
	"mctl/pkg/lab"
	"mctl/pkg/model"
	"mctl/pkg/saved"
)

// cacheFlags adds --cache and --no-cache, and returns how to read them.
func cacheFlags(command *cobra.Command) func() lab.CacheUse {
	everything := command.Flags().Bool("cache", false, "treat every step as cached, and the booted lab too")
	nothing := command.Flags().Bool("no-cache", false, "neither read nor write the cache")
	command.MarkFlagsMutuallyExclusive("cache", "no-cache")
	return func() lab.CacheUse {
		switch {
		case *everything:
			return lab.CacheEverything
		case *nothing:
			return lab.CacheNothing
		}
		return lab.CacheAsInFile
	}
}

func (a *app) cacheCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "cache",
		Short: "List and remove the checkpoints of provisioned labs",
		Long: `A checkpoint is a whole lab as it was after a step with "cache: true". A new lab
whose inputs are the same is restored from it. These commands work in any folder.`,
		Example: `  mctl cache list
  mctl cache prune --all`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(a.cacheListCommand(), a.cacheRemoveCommand(), a.cachePruneCommand())
	return command
}

// A cacheListing is what `cache list` prints. Its JSON form is a contract.
type cacheListing struct {
	Checkpoints []saved.Listed  `json:"checkpoints"`
	Foreign     []saved.Foreign `json:"foreign"`
}

func (a *app) cacheListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the checkpoints with their size, age and last use",
		Long: `Also lists the checkpoints on this host that another user or another MCTL_HOME has
saved. If that folder is gone, only "mctl cache remove" frees their room.`,
		Example: `  mctl cache list`,
		Args:    cobra.NoArgs,
		RunE: withoutLab(a, func(ctx context.Context, o lab.Options, _ []string) (all cacheListing, err error) {
			foreign, err := lab.ForeignCheckpoints(ctx, o)
			if err != nil {
				o.Emit.Warn("the checkpoints of other homes may not all be listed: %v", err)
			}
			all.Foreign = append([]saved.Foreign{}, foreign...)
			all.Checkpoints, err = lab.ListCheckpoints(o)
			return all, err
		}, func(all cacheListing, err error) error {
			if err != nil {
				return err
			} else if a.json {
				return result(a, all, "")
			}
			var rows [][]string
			for _, c := range all.Checkpoints {
				rows = append(rows, []string{
					c.ID, c.Lab, cmp.Or(c.Step, "(boot)"), fmt.Sprint(len(c.Machines)), model.Size(c.Size).String(),
					cache.Age(c.Saved), cache.Age(c.LastUsed) + " ago", c.URI,
				})
			}
			for _, c := range all.Foreign {
				rows = append(rows, []string{c.ID, "(another home's)", "-", "-", model.Size(c.Size).String(), "-", "-", c.URI})
			}
			header := []string{"ID", "LAB", "AFTER", "MACHINES", "SIZE", "AGE", "LAST USED", "URI"}
			return list(a, "checkpoints", rows, header, func(row []string) []string { return row })
		}),
	}
}

func (a *app) cacheRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "remove ID...",
		Short: "Remove checkpoints, so that their steps run again",
		Long: `Later checkpoints that hold the same run of the step go too. One that a lab rests on
serves no new lab, and is removed with the last such lab.`,
		Example: `  mctl cache remove 3f9a61c27b04d5e8a1c0`,
		Args:    cobra.MinimumNArgs(1),
		RunE:    withoutLab(a, lab.RemoveCheckpoints, a.showPruned),
	}
}

func (a *app) cachePruneCommand() *cobra.Command {
	var all bool
	command := &cobra.Command{
		Use:   "prune",
		Short: "Remove checkpoints that have expired, are incomplete or do not fit",
		Long: `Also removes the least recently used checkpoints while those of one backend take
more than MCTL_CACHE_SIZE, or 20 GiB. One that a lab rests on is kept.`,
		Example: `  mctl cache prune
  mctl cache prune --all`,
		Args: cobra.NoArgs,
		RunE: withoutLab(a, func(ctx context.Context, o lab.Options, _ []string) ([]saved.Pruned, error) {
			return lab.PruneCache(ctx, o, all)
		}, a.showPruned),
	}
	command.Flags().BoolVar(&all, "all", false, "remove every checkpoint; one that a lab rests on serves no new lab, and goes with the last")
	return command
}

func (a *app) showPruned(pruned []saved.Pruned, err error) error {
	if err != nil && len(pruned) == 0 {
		return err
	}
	var text strings.Builder
	document := map[string][]saved.Pruned{"removed": {}, "kept": {}}
	for _, p := range pruned {
		if len(p.UsedBy) > 0 {
			document["kept"] = append(document["kept"], p)
			fmt.Fprintf(&text, "kept %s: it is in use by %s\n", p.ID, strings.Join(p.UsedBy, ", "))
		} else {
			document["removed"] = append(document["removed"], p)
			fmt.Fprintf(&text, "removed %s (%s)\n", p.ID, model.Size(p.Size))
		}
	}
	return errors.Join(result(a, document, cmp.Or(text.String(), "nothing to remove\n")), err)
}
