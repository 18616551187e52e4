package lab

import (
	"context"
	"slices"
	"time"

	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/plan"
)

// share brings the shared folders of machines that are ready into line.
func (l *lab) share(ctx context.Context, ready []string) error {
	return Share(ctx, l.Workspace, ready)
}

// runLabHooks runs the hooks of an event, and passes on what they have written to shared folders.
func (l *lab) runLabHooks(ctx context.Context, event model.HookEvent, ready []string) error {
	err := l.hooks().RunForLab(ctx, event, ready)
	if err != nil || !slices.ContainsFunc(l.File.Hooks, func(h machinefile.Hook) bool { return h.Event == event }) {
		return err
	}
	return l.share(ctx, ready)
}

// partingLimit keeps a guest that hangs from holding up its own end for long.
const partingLimit = 5 * time.Minute

// collectShared takes back what guests have written to their shared folders, before they stop. discarding
// says that their disks are about to go. A failure is only a warning, so that a broken guest can be stopped.
func (l *lab) collectShared(ctx context.Context, machines []plan.Machine, discarding bool) {
	machines = only(machines, func(m plan.Machine) bool { return m.Reachable() && m.Record.Ready && !m.Record.Destroying })
	limited, cancel := context.WithTimeout(ctx, partingLimit)
	defer cancel()
	if err := TakeBack(limited, l.Workspace, plan.Names(machines), discarding); err != nil && ctx.Err() == nil {
		l.Emit.Warn("not all that the guests wrote to shared folders has reached this host: %v", err)
	}
}

// collectAfterHooks is collectShared for what a machine's hooks of an event have written in its guest.
func (l *lab) collectAfterHooks(ctx context.Context, event model.HookEvent, m plan.Machine) {
	if slices.ContainsFunc(l.File.Hooks, func(h machinefile.Hook) bool { return h.Event == event && h.InGuest }) {
		l.collectShared(ctx, []plan.Machine{m}, event == model.BeforeDestroy)
	}
}
