// Package cli turns command lines into calls of packages lab, access and admin, and their errors
// into exit codes.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"mctl/pkg/connect"
	"mctl/pkg/debuglog"
	"mctl/pkg/remedy"
	"mctl/pkg/ui"
	"mctl/pkg/usage"
	"mctl/pkg/workspace"
)

// A Process is what the program gets from the operating system.
type Process struct {
	Args           []string // without the program's name
	Environ        []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// IgnoreClosedPipes keeps the process alive when its output has no reader left.
	IgnoreClosedPipes func()
}

// An app is one invocation and its global flags.
type app struct {
	Process
	dir, file, uri                      string
	json, verbose, debug, noColor, wait bool
	// begun says that the command line was understood and a command has started.
	begun bool
	// answered says that stdout has its one JSON document.
	answered bool
}

// Run runs one command line and returns the exit code.
func Run(ctx context.Context, p Process) int {
	a := &app{Process: p}
	root := a.root()
	root.SetArgs(joinParallel(p.Args))
	command, err := root.ExecuteContextC(ctx)
	if err != nil && !a.begun {
		err = usage.Errorf("%s\nSee `%s --help`.", strings.TrimSpace(err.Error()), command.CommandPath())
	}
	code := report(ctx, p.Stderr, err)
	// A command line that was not understood may not have been read as far as --json.
	if !a.answered && (a.json || !a.begun && asksForJSON(p.Args)) {
		reportJSON(p.Stdout, err, code)
	}
	return code
}

// Commands returns the tree of commands, for writing the man pages.
func Commands() *cobra.Command { return new(app).root() }

func asksForJSON(args []string) bool {
	flag := slices.Index(args, "--json")
	return flag >= 0 && !slices.Contains(args[:flag], "--")
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "mctl",
		Short: "Boot a lab of virtual machines on libvirt and provision it with Ansible",
		Long:  "A machinefile describes the lab. A TARGET is a machine, a group, a glob (web*), a range (web[2:4]), a /regex/ or all.",
		Example: `  mctl init debian/13
  mctl up
  mctl ssh machine1
  mctl help up`,
		Version:                    thisBuild().String(),
		SilenceErrors:              true,
		SilenceUsage:               true,
		Args:                       unknownCommand,
		RunE:                       func(root *cobra.Command, _ []string) error { return root.Help() },
		SuggestionsMinimumDistance: 2,
	}
	root.SetIn(a.Stdin)
	root.SetOut(a.Stdout)
	root.SetErr(a.Stderr)
	flags := root.PersistentFlags()
	flags.StringVar(&a.file, "file", "", "use this machinefile `FILE` instead of looking for one")
	flags.StringVarP(&a.dir, "directory", "C", "", "run as if started in `DIR`")
	flags.StringVar(&a.uri, "uri", "", "the libvirt to use, as a `URI`")
	flags.BoolVar(&a.json, "json", false, "print results as JSON, and progress as one JSON event a line")
	flags.BoolVarP(&a.verbose, "verbose", "v", false, "also show what was chosen, and why a machine is still waited for")
	flags.BoolVar(&a.debug, "debug", false, "log each libvirt call, SSH attempt and guest script to stderr, without secrets")
	flags.BoolVar(&a.noColor, "no-color", false, "print no colors")
	flags.BoolVar(&a.wait, "wait", false, "queue behind another mctl that is changing the lab")
	_ = root.MarkPersistentFlagDirname("directory")
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		// In `mctl rm -f`, the flag is not what is wrong.
		if command == root {
			return cmp.Or(unknownCommand(root, command.Flags().Args()), err)
		}
		return err
	})
	root.SetHelpFunc(a.printHelp)
	a.addCommands(root)
	a.addCompletions(root)
	return root
}

type runFunc func(*cobra.Command, []string) error

// An action is a command's work on a lab.
type action func(ctx context.Context, f workspace.Folder, args []string) error

// long runs an action whose events are its result, so that --json prints those.
// It changes the lab, so it goes on when a reader such as head has had enough.
func (a *app) long(load func(workspace.Options) (workspace.Folder, error), act action) runFunc {
	return func(command *cobra.Command, args []string) error {
		a.IgnoreClosedPipes()
		watching, _ := command.Flags().GetBool("watch") // a watch that is idle waits for nothing
		return a.run(command, args, ui.Options{JSON: a.json, Heartbeat: !watching}, load, act)
	}
}

// brief runs an action that prints a result of its own.
func (a *app) brief(load func(workspace.Options) (workspace.Folder, error), act action) runFunc {
	return func(command *cobra.Command, args []string) error {
		return a.run(command, args, ui.Options{}, load, act)
	}
}

func (a *app) run(command *cobra.Command, args []string, look ui.Options, load func(workspace.Options) (workspace.Folder, error), act action) error {
	o, err := a.options(command)
	if err != nil {
		return err
	}
	view := a.view(look)
	defer view.Close()
	o.Emit = view.Emit
	f, err := load(o)
	if err != nil {
		return err
	}
	return act(command.Context(), f, args)
}

// view starts a view that the global flags complete.
func (a *app) view(o ui.Options) *ui.View {
	o.Stdout, o.Stderr = a.Stdout, a.Stderr
	o.Color = a.colors() && ui.IsTerminal(a.Stderr)
	o.Verbose, o.Plain = a.verbose || a.debug, a.debug
	return ui.New(o)
}

// startDebugLog begins with what a report from an unknown host has to say first.
func (a *app) startDebugLog(command *cobra.Command) {
	ctx := debuglog.To(command.Context(), a.Stderr)
	command.SetContext(ctx)
	debuglog.Print(ctx, command.CommandPath(), slog.String("version", thisBuild().String()),
		slog.String("system", remedy.Local().System()), slog.Int("uid", os.Geteuid()))
}

func (a *app) options(command *cobra.Command) (workspace.Options, error) {
	a.begun = true
	dir, err := filepath.Abs(a.dir)
	if err != nil {
		return workspace.Options{}, err
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return workspace.Options{}, usage.Errorf("%s is not a folder", dir)
	}
	// Only the command's name: its arguments may hold secrets.
	o := workspace.Options{Dir: dir, Machinefile: a.file, Engines: connect.Engines{}, URI: a.uri, Command: command.CommandPath(), Wait: a.wait, Environ: a.Environ}
	if o.Machinefile == "" && a.dir == "" {
		o.Machinefile = o.Getenv("MCTL_FILE")
	}
	if fromEnv := o.Getenv("MCTL_DEBUG"); !command.Flags().Changed("debug") {
		a.debug = !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(fromEnv))
	}
	if a.debug {
		a.startDebugLog(command)
	}
	if stdin, isFile := a.Stdin.(*os.File); isFile && ui.IsTerminal(stdin) {
		o.Terminal = stdin
	}
	o.Color = a.colors() && !a.json && ui.IsTerminal(a.Stdout)
	return o, nil
}

func (a *app) colors() bool {
	return !a.noColor && !slices.ContainsFunc(a.Environ, func(entry string) bool {
		return entry == "TERM=dumb" || (strings.HasPrefix(entry, "NO_COLOR=") && entry != "NO_COLOR=")
	})
}

// encoder writes a result as JSON.
func (a *app) encoder() *json.Encoder {
	a.answered = true
	encoder := json.NewEncoder(a.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder
}

// result prints text, or with --json the document.
func result[Document any](a *app, document Document, text string) error {
	if a.json {
		return a.encoder().Encode(document)
	}
	_, err := io.WriteString(a.Stdout, text)
	return err
}

// splitAtDash separates a command's own arguments from those after --.
func splitAtDash(command *cobra.Command, args []string) (own, rest []string) {
	if dash := command.ArgsLenAtDash(); dash >= 0 {
		return args[:dash], args[dash:]
	}
	return args, nil
}

func yesNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}
