package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/machinefile"
	"mctl/pkg/plan"
	"mctl/pkg/share"
	"mctl/pkg/step"
	"mctl/pkg/step/faults"
	"mctl/pkg/usage"
)

// A check is a step that is no part of provisioning, or one that is and has to change nothing when it runs again.
type check struct {
	name     string
	step     machinefile.Step
	noChange bool
}

// checksOf returns the checks of idempotence, if they are asked for, and then the steps.
func checksOf(file *machinefile.Lab, idempotent bool, steps []machinefile.Step) (checks []check) {
	for _, s := range file.Steps {
		if idempotent && step.IsTunable(s) && s.Run != machinefile.RunNever {
			checks = append(checks, check{"idempotent " + s.Name, s, true})
		}
	}
	for _, s := range steps {
		checks = append(checks, check{s.Name, s, false})
	}
	return checks
}

func (l *Lab) runCheck(ctx context.Context, c check, targets []string, accelerate machinefile.Accelerator) error {
	timings, err := l.runUnrecorded(ctx, c.step, targets, step.Options{Accelerate: accelerate, NoChange: c.noChange})
	for _, timing := range timings {
		timing.Name = c.name
		l.timings = append(l.timings, timing)
	}
	l.saveTimings(time.Since(l.started), l.roster)
	return err
}

// checkFaultSteps refuses the faults that the lab cannot have.
func (l *Lab) checkFaultSteps(steps []machinefile.Step) error {
	for _, s := range steps {
		if action, isFault := s.Action.(faults.Action); isFault {
			asked := action.Request.Set
			asked.Machines = s.Hosts
			if err := l.checkFault(asked); err != nil {
				return fmt.Errorf("the step `fault: %s` cannot run: %w", action.Line, err)
			}
		}
	}
	return nil
}

// VerifyOptions are the choices of a verify.
type VerifyOptions struct {
	// Idempotent is as in TestOptions.
	Idempotent bool
	// Scenario names one to run in place of the steps under verify.
	Scenario   string
	Accelerate machinefile.Accelerator
}

// Verify runs checks on the running lab, until one fails. It leaves the lab as they do.
func Verify(ctx context.Context, f Folder, o VerifyOptions) error {
	checks, steps, err := planVerify(ctx, f, o)
	if err != nil {
		return err
	}
	l, err := Open(ctx, f, Change)
	if err != nil {
		return err
	}
	defer l.Close()
	if err := l.checkFaultSteps(steps); err != nil {
		return err
	}
	targets, err := l.readyToVerify(ctx, checks)
	if err != nil {
		return err
	}
	passed := 0
	for ; passed < len(checks); passed++ {
		if err = l.runCheck(ctx, checks[passed], targets, o.Accelerate); err != nil {
			break
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if !slices.ContainsFunc(steps, isFaultStep) || l.askEngine(ctx) == nil {
		l.tellOfFaults()
	}
	l.Emit(event.Event{Kind: event.Summary, Message: fmt.Sprintf("%d of %d checks passed", passed, len(checks)), Elapsed: time.Since(l.started), Timings: l.timings})
	return err
}

func planVerify(ctx context.Context, f Folder, o VerifyOptions) (checks []check, steps []machinefile.Step, _ error) {
	chosen := f.File.Verify
	if o.Scenario != "" {
		scenarios, err := f.File.SelectScenarios([]string{o.Scenario})
		if err != nil {
			return nil, nil, usage.Wrap(err)
		}
		chosen = scenarios[0].Steps
	}
	if checks = checksOf(f.File, o.Idempotent, chosen); len(checks) == 0 {
		return nil, nil, usage.Errorf("there is nothing to verify: the machinefile has no steps under `verify`")
	}
	for _, c := range checks {
		steps = append(steps, c.step)
	}
	if err := errors.Join(f.File.CheckSteps(), f.File.CheckVariables()); err != nil {
		return nil, nil, usage.Wrap(err)
	}
	return checks, steps, f.checkHostFor(ctx, step.Options{Accelerate: o.Accelerate}.Apply(steps))
}

// readyToVerify takes the lab's machines through the readiness checks, and gives them their synced files. A check
// must not pass for having left a machine out, so only those may be missing that do not start by themselves.
func (l *Lab) readyToVerify(ctx context.Context, checks []check) (targets []string, err error) {
	for _, config := range l.File.Machines {
		if m := l.Machine(config.Name); config.Autostart || m.State.Active() {
			targets, err = append(targets, m.Name), errors.Join(err, m.Unreachable())
		}
	}
	if len(l.Machines) == 0 {
		err = errors.New("there is no lab to verify: run `mctl up`")
	}
	for _, c := range checks {
		if hosts := l.named(c.step.Hosts); err == nil && !c.noChange && len(hosts) > 0 && !slices.ContainsFunc(hosts, plan.Machine.Reachable) {
			err = fmt.Errorf("none of the machines of step %s runs: start them with `mctl up %s`", c.name, strings.Join(c.step.Hosts, " "))
		}
	}
	if err != nil {
		return nil, NotReadyError{err}
	}
	if err := CheckSync(l.File, targets); err != nil {
		return nil, err
	}
	if err := l.checkTargets(ctx, targets); err != nil {
		return nil, err
	}
	if failed := failures(l.roster, targets); len(failed) > 0 {
		return nil, NotReadyError{errors.Join(failed...)}
	}
	if syncing := Syncing(l.File, targets); len(syncing) > 0 {
		defer l.lap("sync")
		err = l.syncOnce(ctx, syncing, share.BothWays)
	}
	return targets, err
}
