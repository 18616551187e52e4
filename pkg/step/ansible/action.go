package ansible

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"mctl/pkg/evidence"
	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/state"
	"mctl/pkg/step"
)

// Kind is the step that runs playbooks. Package machinefile has its keys, since they are also the lab's defaults.
var Kind = machinefile.NewAnsibleKind(
	machinefile.Kind{Key: "ansible", NotSerial: `for Ansible, set "serial" on the play`}, "Runs playbooks, all in one process.",
	func(settings *machinefile.Ansible) machinefile.Action { return Action{settings} },
)

// An Action runs playbooks.
type Action struct{ *machinefile.Ansible }

var _ interface {
	step.Action
	step.Checker
	step.Tunable
	step.Prompter
	step.HostProgram
} = Action{}

// Of returns the settings of an Ansible step, and nil for any other.
func Of(s machinefile.Step) *machinefile.Ansible {
	a, _ := s.Action.(Action)
	return a.Ansible
}

// With takes the run's accelerator in place of the step's own.
func (a Action) With(o step.Options) machinefile.Action {
	settings := *a.Ansible
	settings.Accelerate = cmp.Or(o.Accelerate, settings.Accelerate)
	return Action{&settings}
}

// Prompts reports whether Ansible asks for a password.
func (a Action) Prompts() bool { return Prompts(*a.Ansible) }

func (a Action) in(p step.Project) Run {
	return Run{Ansible: *a.Ansible, Dir: p.File.Dir, Environ: p.Environ}
}

// Check finds the programs that the step lacks.
func (a Action) Check(ctx context.Context, p step.Project) (err error) {
	play := a.in(p)
	play.Command, err = Locate(a.Command)
	if err == nil && a.Galaxy != "" {
		_, err = FindGalaxy(play.Command)
	}
	if err == nil && a.Accelerate == machinefile.Mitogen {
		err = play.CheckMitogen(ctx)
	}
	return err
}

// Run runs the playbooks over the inventory of all the ready machines, limited to the step's.
func (a Action) Run(ctx context.Context, env *step.Env) (err error) {
	play := a.in(env.Project)
	if play.Command, err = Locate(a.Command); err != nil {
		return err
	}
	if play.Inventory, err = WriteInventory(ctx, env); err != nil {
		return err
	}
	play.Args, play.NoChange = env.Options.AnsibleArgs, env.Options.NoChange
	play.GalaxyDir, play.TempDir = GalaxyDir(env.State), string(env.Runtime)
	play.Stdin, play.Color, play.Output = env.Terminal, env.Color, env.Output()
	play.Decrypted = func(plaintext []byte) error { return evidence.RememberVault(env.State, plaintext) }
	for _, host := range env.Hosts {
		play.Hosts = append(play.Hosts, host.Name)
	}
	if len(env.Machines) < len(play.Hosts) || play.Confined {
		play.Limit = env.Machines
	}
	play.ForWholeLab = len(env.Machines) == len(env.File.Machines) && userLimit(play.userArgs()) == "" &&
		!slices.ContainsFunc(env.File.Groups, func(g machinefile.Group) bool { return len(g.Hosts)+len(g.Children) == 0 })
	play.Recorder = Recorder{Into: env.Recording(), Hosts: env.Hosts}
	err = playWatched(ctx, env, play)
	if errors.As(err, new(*ChangedError)) {
		return step.Final(err)
	}
	return err
}

// GalaxyDir returns where a lab's roles and collections are installed.
func GalaxyDir(dir state.Dir) string { return filepath.Join(dir.Path(), "galaxy") }

// WriteInventory returns the path of the run's inventory. There is another only once a step has moved an sshd.
func WriteInventory(ctx context.Context, env *step.Env) (string, error) {
	inventory, err := Inventory(env.File, env.State, env.Relocate(ctx))
	if err != nil {
		return "", err
	}
	return env.Folder.WriteInventory(inventory)
}

// playWatched ends a play that hangs on a lost machine. A play may also stop or reboot a machine
// on purpose, so that counts only while one and the same connection waits for it.
func playWatched(ctx context.Context, env *step.Env, play Run) error {
	playing, end := context.WithCancelCause(ctx)
	var watchers sync.WaitGroup
	for _, host := range env.Hosts {
		watchers.Go(func() {
			var earlier []int
			for playing.Err() == nil {
				err := env.Guests.AwaitLoss(playing, host.Name, func() bool {
					now := Connections(host.SSH)
					lasting := slices.ContainsFunc(now, func(pid int) bool { return slices.Contains(earlier, pid) })
					earlier = now
					return lasting
				})
				// A play that has set up a firewall may have connected anew.
				if lost, isLost := errors.AsType[*guest.LostError](err); isLost && (!lost.CutOff || !mastersAnswer(playing, play.TempDir, env.State.AnsibleDir(host.Name))) {
					end(lost)
				}
			}
		})
	}
	err := play.Play(playing)
	if playing.Err() != nil {
		err = context.Cause(playing)
	}
	end(nil)
	watchers.Wait()
	if exit, failed := errors.AsType[*ExitError](err); failed {
		for _, name := range exit.Unreachable {
			if i := slices.IndexFunc(env.File.Machines, func(m machinefile.Machine) bool { return m.InventoryName == name }); i >= 0 {
				name = env.File.Machines[i].Name
			}
			if why := env.Guests.WhyUnreachable(ctx, name); why != nil {
				err = fmt.Errorf("%w; %w", err, why)
			}
		}
	}
	return err
}
