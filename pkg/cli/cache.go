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
	command.AddCommand(a.cacheListCommand(), a.cachePruneCommand())
	return command
}

func (a *app) cacheListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the checkpoints with their size, age and last use",
		Example: `  mctl cache list`,
		Args:    cobra.NoArgs,
		RunE: withoutLab(a, func(_ context.Context, o lab.Options, _ []string) ([]saved.Listed, error) {
			return lab.ListCheckpoints(o)
		}, func(all []saved.Listed, err error) error {
			if err != nil {
				return err
			}
			header := []string{"ID", "LAB", "AFTER", "MACHINES", "SIZE", "AGE", "LAST USED", "URI"}
			return list(a, "checkpoints", all, header, func(c saved.Listed) []string {
				return []string{
					c.ID, c.Lab, cmp.Or(c.Step, "(boot)"), fmt.Sprint(len(c.Machines)), model.Size(c.Size).String(),
					cache.Age(c.Saved), cache.Age(c.LastUsed) + " ago", c.URI,
				}
			})
		}),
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
		}, func(pruned []saved.Pruned, err error) error {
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
		}),
	}
	command.Flags().BoolVar(&all, "all", false, "remove every checkpoint that no lab rests on")
	return command
}
