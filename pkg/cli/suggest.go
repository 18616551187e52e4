package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// otherToolsWords says what to use for the commands that users know from Docker, systemctl and virsh.
var otherToolsWords = map[string]string{
	"start":   "`mctl up` starts machines",
	"run":     "`mctl up` starts machines, and `mctl exec` runs a command in them",
	"stop":    "`mctl halt` stops machines",
	"down":    "`mctl halt` stops machines and keeps their disks; `mctl destroy` removes them with their data",
	"restart": "`mctl reload` restarts machines",
	"pause":   "`mctl suspend` pauses machines, and `mctl resume` lets them go on",
	"ps":      "`mctl status` lists the machines",
	"ls":      "`mctl status` lists the machines",
	"rm":      "`mctl destroy` removes machines with their data",
}

// unknownCommand refuses a first word that is no command. For a typo it never suggests one that
// discards data.
func unknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	unknown := fmt.Errorf("unknown command %q", args[0])
	if advice := otherToolsWords[args[0]]; advice != "" {
		return fmt.Errorf("%w: %s.", unknown, advice)
	}
	near := slices.DeleteFunc(root.SuggestionsFor(args[0]), func(name string) bool { return name == "destroy" || name == "prune" })
	if len(near) == 0 {
		return unknown
	}
	return fmt.Errorf("%w. Did you mean `mctl %s`?", unknown, strings.Join(near, "` or `mctl "))
}
