package hook

import (
	"context"
	"slices"

	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/step"
	"mctl/pkg/tasks"
)

// An Action is the hooks of one event.
type Action struct {
	Runner Runner
	Event  model.HookEvent
}

// Inputs are the hooks' settings.
func (a Action) Inputs(_ context.Context, p step.Project) (in step.Inputs, _ error) {
	in.Settings = map[string]string{"the " + string(a.Event) + " hooks": inputs.Digest(inputs.JSON(p.File.HooksOf(a.Event)))}
	return in, nil
}

// Run runs the hooks of one of the lab's events: on the host once, and in the machines side by side.
func (a Action) Run(ctx context.Context, env *step.Env) (err error) {
	r := a.Runner
	for _, h := range r.Lab.HooksOf(a.Event) {
		if h.InGuest {
			err = r.runInEach(ctx, h, env.Machines)
		} else {
			_, err = r.run(ctx, stored(h), "", labEnv(env.Machines))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r Runner) runInEach(ctx context.Context, h machinefile.Hook, ready []string) error {
	machines := slices.DeleteFunc(slices.Clone(ready), func(name string) bool { return !slices.Contains(h.Hosts, name) })
	return tasks.Phase{Machines: machines}.Run(ctx, func(ctx context.Context, name string, _ func(string)) error {
		record, err := r.State.Machine(name)
		if err == nil {
			_, err = r.run(ctx, stored(h), name, append(r.envOf(plan.Machine{Name: name, Record: record}), labEnv(ready)...))
		}
		return err
	}).Err()
}
