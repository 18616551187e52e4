package cli

import "github.com/spf13/cobra"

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
		a.schemaCommand(),
	)
	group("Run the lab",
		a.upCommand(),
		a.provisionCommand(),
		a.haltCommand(),
		a.reloadCommand(),
		a.suspendCommand(),
		a.resumeCommand(),
		a.snapshotCommand(),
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
