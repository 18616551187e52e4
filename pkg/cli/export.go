package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"mctl/pkg/lab"
)

func (a *app) exportCommand() *cobra.Command {
	var unencrypted bool
	command := &cobra.Command{
		Use:   "export LOCATION",
		Short: "Save the whole lab to a registry or a folder, for up --from",
		Long: `Pauses the guests for a moment, and saves their disks and memory with the lab's records
and faults. The lab goes on running. LOCATION is oci://REGISTRY/REPOSITORY[:TAG], or a
folder. The export is encrypted with MCTL_SHARE_KEY.`,
		Example: `  mctl export oci://registry.example/team/labs:split-brain
  mctl export /media/stick/lab`,
		Args: cobra.ExactArgs(1),
		RunE: a.withEvents(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
			return lab.Export(ctx, f, args[0], unencrypted)
		}),
	}
	unencryptedFlag(command, &unencrypted)
	return command
}

func unencryptedFlag(command *cobra.Command, value *bool) {
	command.Flags().BoolVar(value, "unencrypted", false, "write and read saved labs without MCTL_SHARE_KEY, although they hold the guests' secrets")
}

// travelFlags adds those of the cache's locations after cacheFlags, and returns how to read them.
func travelFlags(command *cobra.Command) func(lab.Options) lab.Travel {
	var t lab.Travel
	command.Flags().StringVar(&t.CacheFrom, "cache-from", "", "also look for checkpoints in this `LOCATION`, a registry or a folder (default: MCTL_CACHE_FROM)")
	command.Flags().StringVar(&t.CacheTo, "cache-to", "", "also write checkpoints to this `LOCATION` (default: MCTL_CACHE_TO)")
	unencryptedFlag(command, &t.Unencrypted)
	command.MarkFlagsMutuallyExclusive("cache-from", "no-cache")
	command.MarkFlagsMutuallyExclusive("cache-to", "no-cache")
	return func(o lab.Options) lab.Travel {
		t.CacheFrom, t.CacheTo = cmp.Or(t.CacheFrom, o.Getenv("MCTL_CACHE_FROM")), cmp.Or(t.CacheTo, o.Getenv("MCTL_CACHE_TO"))
		return t
	}
}

// fromFlag adds --from to up, which has all its other flags.
func fromFlag(command *cobra.Command, value *string) {
	command.Flags().StringVar(value, "from", "", "make a new lab from the export in this `LOCATION`, and run no step")
	for _, other := range []string{
		"provision", "provision-with", "keep-going", "warm", "accelerate", "cache", "cache-from", "cache-to", "recreate", "discard", "dry-run",
	} {
		command.MarkFlagsMutuallyExclusive("from", other)
	}
}
