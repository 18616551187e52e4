package lab

import (
	"context"

	"mctl/pkg/plan"
	"mctl/pkg/workspace"
)

// An Intent is what an up would do to one machine. Its JSON form is a contract.
type Intent struct {
	Name    string        `json:"name"`
	Action  plan.Action   `json:"action"`
	Steps   []string      `json:"steps"`
	Changes []plan.Change `json:"changes"`
}

// DryRun says what Up would do. It changes nothing and takes no lock.
func DryRun(ctx context.Context, f workspace.Folder, o UpOptions) ([]Intent, error) {
	named, targets, err := checkUp(ctx, f, o)
	if err != nil {
		return nil, err
	}
	l, err := open(ctx, f, workspace.Read)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	l.warnOfLeftovers()
	in := plan.Input{Targets: targets, Due: o.Provision.Due}
	if o.Recreate != nil {
		in.Recreate = named
	}
	if !o.NoProvision {
		in.Steps, _ = o.Provision.Steps(l.File) // checkUp has checked the choice
	}
	p := l.planToShow(ctx, in)
	if why := p.Refusal(); why != nil {
		l.Emit.Warn("%v", why)
	}
	intents := []Intent{}
	for _, d := range p.Targets {
		intents = append(intents, Intent{d.Name, d.Action, append([]string{}, d.Steps...), append([]plan.Change{}, d.Changes...)})
	}
	return intents, l.Backend().CheckPorts(p.Starting(l.File), p.Stopping())
}
