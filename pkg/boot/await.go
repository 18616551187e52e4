package boot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mctl/pkg/guest"
	"mctl/pkg/hypervisor"
)

const (
	watchEvery = 500 * time.Millisecond
	// A guest that is caught at a breakpoint this often, in this many looks, is not getting past it.
	sightingsOfAFreeze, looksAtAFreeze = 4, 30
)

var errFrozen = errors.New("QEMU has frozen it")

// await waits for the guest, and thaws it whenever QEMU freezes it.
func (m *Machine) await(ctx context.Context, stage func(string)) error {
	for {
		err := m.awaitOnce(ctx, stage)
		if !errors.Is(err, errFrozen) || hypervisor.CannotSave(m.Record) != "" {
			return err
		}
		stage("frozen by QEMU: suspending and resuming")
		if failed := m.thaw(ctx); failed != nil {
			return errors.Join(err, failed)
		}
	}
}

// thaw moves the guest, with all its memory, into a QEMU that has translated nothing yet.
func (m *Machine) thaw(ctx context.Context) error {
	volumes, err := m.Pool.Volumes(ctx)
	if err != nil {
		return err
	}
	if why := hypervisor.CannotResume(m.Owner, m.Record, volumes); why != "" {
		return errors.New(why)
	}
	// Time that runs out halfway must not leave the machine suspended.
	ctx, cancel := withoutDeadline(ctx)
	defer cancel()
	m.Record.ClockBehind = true
	if err := m.State.SaveMachine(m.Record); err != nil {
		return err
	}
	if err := m.Hypervisor.Suspend(ctx, m.Record.UUID); err != nil {
		return err
	}
	if err := m.Hypervisor.Start(ctx, m.Record.UUID); err != nil {
		return err
	}
	return m.connect(ctx)
}

// withoutDeadline returns a context that ends only if parent is cancelled.
func withoutDeadline(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() {
		if errors.Is(parent.Err(), context.Canceled) {
			cancel()
		}
	})
	return ctx, func() { stop(); cancel() }
}

// awaitOnce waits for the guest, but no longer than its domain runs.
func (m *Machine) awaitOnce(ctx context.Context, stage func(string)) error {
	g, err := m.guest()
	if err != nil {
		return err
	}
	watched, stop := context.WithCancel(ctx)
	gone := make(chan error, 1)
	go func() {
		defer stop()
		gone <- m.watch(watched)
	}()
	record, err := g.Await(watched, stage)
	stop()
	if why := <-gone; why != nil && err != nil {
		if waiting, ok := errors.AsType[*guest.NotReadyError](err); ok {
			why = fmt.Errorf("%s: %w", waiting.Check, why)
		}
		err = why
	}
	// An interrupted check says nothing of a machine that was ready.
	if !errors.Is(ctx.Err(), context.Canceled) || err == nil {
		record.Ready = err == nil
	}
	record.HasDisk = record.HasDisk || record.Secured
	if err == nil {
		record = m.Fabric.LocateSSH(ctx, record)
	}
	m.Record = record
	return errors.Join(err, m.State.SaveMachine(record))
}

// watch returns why the domain is no longer running, or nil when ctx ends.
func (m Machine) watch(ctx context.Context) error {
	var sightings []int
	for look := 0; len(sightings) < sightingsOfAFreeze; look++ {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(watchEvery):
		}
		switch current, err := m.Hypervisor.State(ctx, m.Record.UUID); {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // the wait is over, and err only says so
		case err != nil:
			return err
		case current != hypervisor.Running:
			return errors.New(m.Hypervisor.WhyNotRunning(ctx, m.Record.UUID, current))
		case m.Platform.MayFreeze(m.Record.CPUs):
			// A daemon that keeps QEMU's monitor to itself is no reason to give up.
			if trapped, _ := m.Hypervisor.AtBreakpoint(ctx, m.Record.UUID); trapped {
				sightings = append(slices.DeleteFunc(sightings, func(then int) bool { return look-then >= looksAtAFreeze }), look)
			}
		}
	}
	return errFrozen
}
