package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"mctl/pkg/lab"
	"mctl/pkg/ssh"
	"mctl/pkg/ui"
	"mctl/pkg/usage"
)

func (a *app) sshCommand() *cobra.Command {
	var line string
	command := &cobra.Command{
		Use:   "ssh [MACHINE] [-- SSH-ARGS]",
		Short: "Open a shell on a machine, or run a command there",
		Long: `Runs OpenSSH with the machine's own key and pinned host key, and exits with the
remote command's status.`,
		Example: `  mctl ssh web1
  mctl ssh web1 -c 'uname -r'
  mctl ssh db -- -L 5432:localhost:5432`,
		Args: func(command *cobra.Command, args []string) error {
			if own, _ := splitAtDash(command, args); len(own) > 1 {
				return errors.New("name one machine, and give a command with -c")
			}
			return nil
		},
	}
	command.RunE = a.withResult(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
		target, raw := splitAtDash(command, args)
		status, err := lab.SSH(ctx, f, target, raw, ssh.Command{Line: line, Stdin: a.Stdin, Stdout: a.Stdout, Stderr: a.Stderr})
		if err == nil && status != 0 {
			return remoteStatus(status)
		}
		return err
	})
	command.Flags().StringVarP(&line, "command", "c", "", "run this `COMMAND` instead of a shell")
	return command
}

func (a *app) execCommand() *cobra.Command {
	var o lab.ExecOptions
	command := &cobra.Command{
		Use:   "exec [TARGET...] -- COMMAND...",
		Short: "Run a command on many machines at once",
		Long: `Runs the command on the targets, or on every running machine, and prints each
line after its machine's name. A single argument after -- is run by the shell. Several
are run as a program and its arguments, without expansion. Exits 1 if any failed.`,
		Example: `  mctl exec -- uptime
  mctl exec web --sudo -- 'systemctl restart nginx && echo $MCTL_MACHINE is back'
  mctl exec --json -- uname -r | jq -r '.results[].stdout'`,
		Args: func(command *cobra.Command, args []string) error {
			if _, words := splitAtDash(command, args); len(words) == 0 {
				return errors.New("give the command after --, as in `mctl exec web -- uptime`")
			}
			return nil
		},
	}
	command.RunE = a.withResult(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
		stderr := ui.New(ui.Options{Stdout: a.Stderr, Stderr: io.Discard})
		defer stderr.Close()
		o.Targets, o.Command = splitAtDash(command, args)
		o.Capture = a.json
		o.EmitStderr = stderr.Emit
		results, err := lab.Exec(ctx, f, o)
		if !a.json || results == nil {
			return err
		}
		return errors.Join(err, a.encoder().Encode(map[string][]lab.ExecResult{"results": results}))
	})
	command.Flags().BoolVar(&o.Sudo, "sudo", false, "run it as root")
	return command
}

func (a *app) cpCommand() *cobra.Command {
	var sudo bool
	command := &cobra.Command{
		Use:   "cp SRC... DST",
		Short: "Copy files and folders to machines, or from them",
		Long: `A path in a guest is written TARGET:PATH; begin a local path that has a colon
with ./. A destination that is a folder, or ends in /, receives the sources by
name. From a group or a pattern, each machine's files arrive in DST/MACHINE/.`,
		Example: `  mctl cp app.conf web:/tmp/
  mctl cp --sudo conf/. db:/etc/postgresql/
  mctl cp --sudo all:/var/log logs`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 {
				return errors.New("give a source and a destination, as in `mctl cp app.conf web:/tmp/`")
			}
			return nil
		},
		RunE: a.withEvents(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
			return lab.Copy(ctx, f, args, sudo)
		}),
	}
	command.Flags().BoolVar(&sudo, "sudo", false, "read or write as root in the guest")
	command.Flags().BoolP("recursive", "r", true, "folders are always copied whole")
	_ = command.Flags().MarkHidden("recursive") // accepted because users of scp type it
	return command
}

func (a *app) syncCommand() *cobra.Command {
	var watch bool
	command := &cobra.Command{
		Use:   "sync [TARGET...]",
		Short: "Bring the synced folders of running machines up to date",
		Long: `Brings the machines' folders of type rsync up to date, as up does before it
provisions. Files are deleted in a guest only where the folder has delete: true.
Folders of type shared go both ways: what the guests have written reaches this
host and the other guests.`,
		Example: `  mctl sync
  mctl sync web --watch`,
		RunE: a.withEvents(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
			err := lab.Sync(ctx, f, args, watch)
			if watch && ctx.Err() != nil {
				return remoteStatus(ExitInterrupted) // Ctrl-C is the normal way to end a watch
			}
			return err
		}),
	}
	command.Flags().BoolVar(&watch, "watch", false, "sync again after every change, until Ctrl-C")
	return command
}

func (a *app) consoleCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "console [MACHINE]",
		Short:   "Attach to a machine's serial console; Ctrl-] leaves it",
		Example: `  mctl console db`,
		Args:    cobra.MaximumNArgs(1),
		RunE: a.withResult(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
			return lab.Console(ctx, f, args, a.Stdin, a.Stdout, func(machine string) (func(), error) {
				if f.Terminal == nil {
					return func() {}, nil
				}
				fd := int(f.Terminal.Fd())
				previous, err := term.MakeRaw(fd)
				fmt.Fprintf(a.Stderr, "On the console of %s. Ctrl-] leaves it.\r\n", machine)
				return func() {
					_ = term.Restore(fd, previous)
					fmt.Fprintln(a.Stderr)
				}, err
			})
		}),
	}
}

func (a *app) trustCommand() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use:   "trust MACHINE",
		Short: "Pin the host key that a machine has now",
		Long: `mctl refuses a machine whose SSH host key has changed, as when a playbook has made
new ones. This shows the new key, asks, and pins it for every command.`,
		Example: `  mctl trust web1
  mctl trust -f web1`,
		Args: cobra.ExactArgs(1),
		RunE: a.withEvents(lab.Load, func(ctx context.Context, f lab.Folder, args []string) error {
			return lab.Trust(ctx, f, args[0], func(machine, fingerprint string) error {
				found := fmt.Sprintf("%s now has the host key %s", machine, fingerprint)
				noTerminal := usage.Errorf("%s, and there is no terminal to ask on: pass -f to pin it", found)
				return a.askUser(ctx, force, found+". Pin it?", noTerminal)
			})
		}),
	}
	command.Flags().BoolVarP(&force, "force", "f", false, "do not ask")
	return command
}
