package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// addCommands lists every command, under its heading in the help.
func (a *app) addCommands(root *cobra.Command) {
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Write a machinefile",
		a.initCommand(),
		a.importCommand(),
		a.validateCommand(),
		a.configCommand(),
		a.schemaCommand(),
	)
	group("Run the lab",
		a.upCommand(),
		a.provisionCommand(),
		a.playCommand(),
		a.haltCommand(),
		a.reloadCommand(),
		a.suspendCommand(),
		a.resumeCommand(),
		a.snapshotCommand(),
		a.exportCommand(),
		a.destroyCommand(),
	)
	group("Work in machines",
		a.sshCommand(),
		a.execCommand(),
		a.cpCommand(),
		a.syncCommand(),
		a.consoleCommand(),
		a.trustCommand(),
	)
	group("Test the lab",
		a.testCommand(),
		a.verifyCommand(),
		a.collectCommand(),
		a.faultCommand(),
	)
	group("Look at the lab",
		a.statusCommand(),
		a.portCommand(),
		a.logsCommand(),
		a.sshConfigCommand(),
		a.inventoryCommand(),
	)
	const host = "Images and this host"
	group(host,
		a.imageCommand(),
		a.cacheCommand(),
		a.packageCommand(),
		a.globalStatusCommand(),
		a.pruneCommand(),
		a.doctorCommand(),
		a.completionCommand(),
		a.versionCommand(),
	)
	root.SetHelpCommand(a.helpCommand())
	root.SetHelpCommandGroupID(host)
	root.InitDefaultHelpCmd()
}

// foreignCommands says what to use for the commands that users know from Docker, systemctl and virsh.
var foreignCommands = map[string]string{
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

// unknownCommand returns an error if the first argument is not a command. It never suggests a command
// that discards data as the correction of a typo.
func unknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	unknown := fmt.Errorf("unknown command %q", args[0])
	if advice := foreignCommands[args[0]]; advice != "" {
		return fmt.Errorf("%w: %s.", unknown, advice)
	}
	near := slices.DeleteFunc(root.SuggestionsFor(args[0]), func(name string) bool { return name == "destroy" || name == "prune" })
	if len(near) == 0 {
		return unknown
	}
	return fmt.Errorf("%w. Did you mean `mctl %s`?", unknown, strings.Join(near, "` or `mctl "))
}
