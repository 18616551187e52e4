package provision

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"mctl/pkg/evidence"
	"mctl/pkg/machinefile"
	"mctl/pkg/step/ansible"
)

var colors = regexp.MustCompile("\x1b\\[[0-9;]*m")

// Check finds the programs that the steps lack on this host, before any machine
// boots.
func Check(ctx context.Context, steps []machinefile.Step, dir string, environ []string) error {
	for _, step := range steps {
		if step.Ansible == nil {
			continue
		}
		command, err := ansible.Locate(step.Ansible.Command)
		if err == nil && step.Ansible.Galaxy != "" {
			_, err = ansible.FindGalaxy(command)
		}
		if err == nil && step.Ansible.Accelerate == machinefile.Mitogen {
			play := ansible.Run{Ansible: *step.Ansible, Dir: dir, Environ: environ}
			play.Command = command
			err = play.CheckMitogen(ctx)
		}
		if err != nil {
			return fmt.Errorf("step %s: %w", step.Name, err)
		}
	}
	return nil
}

// CheckPrompts fails if a step would ask for a password while terminal is nil.
// Like Check, it is for before any machine boots.
func CheckPrompts(steps []machinefile.Step, terminal *os.File) error {
	for _, step := range steps {
		if terminal == nil && step.Ansible != nil && ansible.Prompts(*step.Ansible) {
			return fmt.Errorf("step %s asks for a password, and there is no terminal to type it on: "+
				"run mctl in one, or give the password in a file, as with `vault_password_file`", step.Name)
		}
	}
	return nil
}

func (r *run) ansible(ctx context.Context, step machinefile.Step, hosts []string) error {
	if err := CheckPrompts([]machinefile.Step{step}, r.Terminal); err != nil {
		return err
	}
	command, err := ansible.Locate(step.Ansible.Command)
	if err != nil {
		return err
	}
	if err := r.writeInventory(ctx); err != nil {
		return err
	}
	play := ansible.Run{
		Ansible: *step.Ansible, Args: r.AnsibleArgs, NoChange: r.NoChange,
		Dir: r.Lab.Dir, Inventory: r.inventory, GalaxyDir: galaxyDir(r.State),
		Environ: r.Environ, TempDir: string(r.Runtime),
		Stdin: r.Terminal, Color: r.Color, Output: r.output(step.Name),
		Decrypted: func(plaintext []byte) error { return evidence.RememberVault(r.State, plaintext) },
	}
	play.Command = command
	for _, host := range r.hosts {
		play.Hosts = append(play.Hosts, host.Name)
	}
	if len(hosts) < len(play.Hosts) || play.Confined {
		play.Limit = hosts
	}
	return r.playWatched(ctx, play)
}

// writeInventory writes one for the run, and another only if a step has moved an sshd.
func (r *run) writeInventory(ctx context.Context) error {
	if moved := r.relocate(ctx); r.inventory != "" && !moved {
		return nil
	}
	inventory, err := ansible.Inventory(r.Lab, r.hosts)
	if err != nil {
		return err
	}
	r.inventory, err = r.Folder.WriteInventory(inventory)
	return err
}

// playWatched ends a play that hangs on a lost machine. A play may also stop or reboot a machine
// on purpose, so that counts only while one and the same connection waits for it.
func (r *run) playWatched(ctx context.Context, play ansible.Run) error {
	playing, end := context.WithCancelCause(ctx)
	var watchers sync.WaitGroup
	for _, host := range r.hosts {
		watchers.Go(func() {
			var earlier []int
			lost := r.Guests.AwaitLoss(playing, host.Name, func() bool {
				now := ansible.Connections(host.SSH)
				lasting := slices.ContainsFunc(now, func(pid int) bool { return slices.Contains(earlier, pid) })
				earlier = now
				return lasting
			})
			if lost != nil {
				end(lost)
			}
		})
	}
	err := play.Play(playing)
	if playing.Err() != nil {
		err = context.Cause(playing)
	}
	end(nil)
	watchers.Wait()
	if exit, failed := errors.AsType[*ansible.ExitError](err); failed {
		for _, name := range exit.Unreachable {
			if i := slices.IndexFunc(r.Lab.Machines, func(m machinefile.Machine) bool { return m.InventoryName == name }); i >= 0 {
				name = r.Lab.Machines[i].Name
			}
			if why := r.Guests.WhyUnreachable(ctx, name); why != nil {
				err = fmt.Errorf("%w; %w", err, why)
			}
		}
	}
	return err
}

// A reach is how much of a step the user's Ansible arguments let run.
type reach int

const (
	whole reach = iota
	part        // passing does not make a machine provisioned
	none        // nothing is changed at all
)

// reachOf knows the options that hold a run back. Ansible takes any unambiguous
// start of a long option, and short ones run together.
func reachOf(args []string) reach {
	result := whole
	for _, arg := range args {
		name, _, _ := strings.Cut(arg, "=")
		is := func(short string, long ...string) bool {
			if strings.HasPrefix(name, "--") {
				return len(name) > 3 && slices.ContainsFunc(long, func(option string) bool { return strings.HasPrefix(option, name) })
			}
			// These take no value, so the letter after them is an option too.
			rest, isOption := strings.CutPrefix(arg, "-")
			rest = strings.TrimLeft(rest, "vbkKDJ")
			return isOption && rest != "" && strings.Contains(short, rest[:1])
		}
		switch {
		case is("Ch", "--check", "--syntax-check", "--list-hosts", "--list-tasks", "--list-tags", "--help", "--version") && !is("", "--limit", "--verbose"):
			return none
		case is("tl", "--tags", "--skip-tags", "--limit", "--start-at-task", "--step"):
			result = part
		}
	}
	return result
}
