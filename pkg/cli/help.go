package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/mitchellh/go-wordwrap"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mctl/pkg/ui"
)

// helpCommand replaces cobra's, which exits with 0 for an unknown command.
func (a *app) helpCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND...]",
		Short:   "Explain a command",
		Example: `  mctl help snapshot save`,
		RunE: func(command *cobra.Command, args []string) error {
			topic, rest, err := command.Root().Find(args)
			if err != nil {
				return err
			}
			if topic.HasSubCommands() {
				if err := cobra.NoArgs(topic, rest); err != nil {
					return err
				}
			}
			topic.InitDefaultHelpFlag()
			return topic.Help()
		},
		ValidArgsFunction: func(command *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
			if parent, _, err := command.Root().Find(args); err == nil {
				for _, child := range listed(parent) {
					names = append(names, cobra.CompletionWithDesc(child.Name(), child.Short))
				}
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		},
	}
}

func (a *app) printHelp(command *cobra.Command, _ []string) {
	const maxWidth = 100 // longer lines are hard to read
	_, _ = io.WriteString(a.Stdout, help(command, min(ui.Columns(a.Stdout), maxWidth)))
}

// help returns the help text, wrapped to columns. The usage and the examples are not wrapped, so that
// they can be copied.
func help(command *cobra.Command, columns int) string {
	sections := []string{wrap(command.Short+".", 0, columns)}
	for _, paragraph := range paragraphs(command.Long) {
		sections = append(sections, wrap(paragraph, 0, columns))
	}
	add := func(title, body string) {
		if body = strings.TrimRight(body, "\n"); body != "" {
			sections = append(sections, title+"\n"+body)
		}
	}
	add("Usage:", "  "+usageLine(command))
	for _, group := range append(command.Groups(), &cobra.Group{Title: "Commands:"}) {
		var rows [][2]string
		for _, child := range listed(command) {
			if child.GroupID == group.ID {
				rows = append(rows, [2]string{child.Name(), child.Short})
			}
		}
		add(group.Title, definitions(rows, columns))
	}
	add("Examples:", command.Example)
	add("Flags:", definitions(flagRows(command.LocalFlags()), columns))
	add("Global flags:", definitions(flagRows(command.InheritedFlags()), columns))
	return strings.Join(sections, "\n\n") + "\n"
}

func listed(parent *cobra.Command) []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(parent.Commands()), func(c *cobra.Command) bool { return c.Hidden })
}

func usageLine(command *cobra.Command) string {
	if command.HasSubCommands() {
		return command.CommandPath() + " COMMAND"
	}
	return command.Parent().CommandPath() + " " + command.Use
}

// paragraphs splits text at blank lines and joins the lines of each paragraph, unless some are
// indented.
func paragraphs(text string) []string {
	var all []string
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		if !strings.Contains("\n"+paragraph, "\n ") {
			paragraph = strings.ReplaceAll(paragraph, "\n", " ")
		}
		if paragraph != "" {
			all = append(all, paragraph)
		}
	}
	return all
}

// flagRows returns how each flag is written, and what it does.
func flagRows(flags *pflag.FlagSet) (rows [][2]string) {
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		name := "--" + f.Name
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		value, usage := pflag.UnquoteUsage(f)
		switch {
		case value == "":
		case f.NoOptDefVal != "":
			name += "[=" + value + "]"
		default:
			name += " " + value
		}
		if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, f.DefValue) {
			usage += " (default " + f.DefValue + ")"
		}
		rows = append(rows, [2]string{name, usage})
	})
	return rows
}

// definitions prints each description beside its term, or under it if the terminal is narrow.
func definitions(rows [][2]string, columns int) string {
	const minTextWidth = 30
	indent := len("  global-status  ") // so that the groups of commands line up
	for _, row := range rows {
		indent = max(indent, len(row[0])+4)
	}
	var text strings.Builder
	for _, row := range rows {
		if columns-indent < minTextWidth {
			fmt.Fprintf(&text, "  %s\n      %s\n", row[0], wrap(row[1], 6, columns))
		} else {
			fmt.Fprintf(&text, "  %-*s%s\n", indent-2, row[0], wrap(row[1], indent, columns))
		}
	}
	return text.String()
}

// wrap wraps text that begins at indent.
func wrap(text string, indent, columns int) string {
	return strings.ReplaceAll(wordwrap.WrapString(text, uint(max(columns-indent, 1))), "\n", "\n"+strings.Repeat(" ", indent))
}
