package ansible

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/state"
)

// syntaxTimeout ends a check that hangs, as on a script that fetches the vault's password.
const syntaxTimeout = time.Minute

// A SyntaxCheck has Ansible check the playbooks of a lab that need not exist yet.
type SyntaxCheck struct {
	Lab     *machinefile.Lab
	State   state.Dir
	Environ []string
	Getenv  func(string) string
	Emit    event.Sink
}

// Run returns the mistakes that are sure to stop a run. All other findings are warnings.
func (c SyntaxCheck) Run(ctx context.Context) (mistakes error) {
	// A hook or an earlier step that runs on the host may fetch what a playbook lacks.
	mayBeFetched := slices.ContainsFunc(c.Lab.Hooks, func(h machinefile.Hook) bool {
		return !h.InGuest && (h.Event == model.BeforeBoot || h.Event == model.AfterReady)
	})
	absent := map[string]bool{} // the commands that cannot be run
	for _, step := range c.Lab.AllSteps() {
		if Of(step) != nil && !absent[Of(step).Command] {
			command, err := Locate(Of(step).Command)
			if err != nil {
				absent[Of(step).Command] = true
				c.Emit.Warn("the syntax of playbooks is not checked: %v", err)
			} else {
				mistakes = errors.Join(mistakes, c.judge(step, c.check(ctx, step, command), mayBeFetched))
			}
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		mayBeFetched = mayBeFetched || !step.Kind.InGuests
	}
	return mistakes
}

func (c SyntaxCheck) check(ctx context.Context, step machinefile.Step, command string) error {
	if Prompts(*Of(step)) {
		return errors.New("it asks for a password")
	}
	runtime, err := state.OpenRuntime(c.Getenv)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, syntaxTimeout, fmt.Errorf("Ansible did not end within %s", syntaxTimeout))
	defer cancel()
	play := Run{Ansible: *Of(step), Dir: c.Lab.Dir, GalaxyDir: GalaxyDir(c.State), Environ: c.Environ, TempDir: string(runtime)}
	play.Command = command
	return play.CheckSyntax(ctx)
}

// judge returns the result of a step's check if that is a mistake, and otherwise warns of it.
func (c SyntaxCheck) judge(step machinefile.Step, result error, mayBeFetched bool) error {
	finding, found := errors.AsType[*SyntaxError](result)
	if !found {
		if result != nil && !errors.Is(result, context.Canceled) {
			c.Emit.Warn("the syntax of step %s is not checked: %v", step.Name, result)
		}
		return nil
	}
	message := strings.ReplaceAll(strings.ReplaceAll(finding.Message, "\n\n", "\n"), "\n", "\n  ")
	runs := step.Run != machinefile.RunNever && len(step.Hosts) > 0
	switch {
	case finding.Missing != "" && Of(step).Galaxy != "":
		c.Emit.Warn("step %s is checked only up to %s, which `mctl up` may install from %s", step.Name, finding.Missing, filepath.Base(Of(step).Galaxy))
	case finding.Missing != "" && mayBeFetched:
		c.Emit.Warn("step %s is checked only up to %s, which a hook or an earlier step may fetch", step.Name, finding.Missing)
	case runs && (finding.Malformed || finding.Missing != ""):
		return fmt.Errorf("step %s fails Ansible's syntax check: %s", step.Name, message)
	default:
		c.Emit.Warn("step %s fails Ansible's syntax check, though that need not stop `mctl up`: %s", step.Name, message)
	}
	return nil
}
