package guest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/model"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

// This file notices that a machine is lost while a command works in it. It judges from outside
// the guest, because a busy guest and a frozen one look the same over SSH: the busy one's kernel
// still acknowledges the connection's keep-alives, and one that reboots reads its disk.

const (
	watchEvery = 4 * time.Second
	// A pause may be brief, and a guest that reboots is quiet for a while. Both limits leave
	// time to end the command within a minute.
	longestPause   = 15 * time.Second
	longestSilence = 35 * time.Second
	// A machine's connections may close this long before the engine says that it has stopped.
	stateLag = 2 * time.Second
	// A play that waits for a reboot tries one connection after another, each for fewer looks.
	looksAtADeadConnection = 4
)

// A LostError says that a guest was given up in the middle of some work.
type LostError struct {
	Machine, Why string
	// CutOff says that the guest runs, and that mctl's own connection to it has died.
	CutOff bool
}

func (e *LostError) Error() string { return e.Machine + " was lost: " + e.Why }

// NamesMachine makes it a tasks.MachineError.
func (*LostError) NamesMachine() {}

// During runs work, and ends it with a *LostError if the machine stops or freezes.
func (l Lab) During(ctx context.Context, machine string, work func(context.Context) error) error {
	working, end := context.WithCancelCause(ctx)
	lost := make(chan error, 1)
	go func() {
		err := l.awaitLoss(working, machine, func() bool { return true }, func() error { return nil })
		end(err)
		lost <- err
	}()
	err := work(working)
	end(nil)
	_, ran := errors.AsType[*ssh.ExitError](err)
	switch why := <-lost; {
	case err == nil || ran || ctx.Err() != nil:
		return err
	case why != nil:
		return why
	}
	if why := l.whyUnreachable(ctx, machine, stateLag); why != nil && !errors.Is(err, ssh.ErrHostKey) {
		return why
	}
	return err
}

// latestRecord returns the record from before if a destroy has taken the file, and zero for a
// host of another inventory.
func (l Lab) latestRecord(machine string) state.Machine {
	record, err := l.State.Machine(machine)
	if err != nil {
		return l.Layout.Machine(machine)
	}
	return record
}

// WhyUnreachable returns why a machine cannot be reached, if the engine, its console or its sshd says.
func (l Lab) WhyUnreachable(ctx context.Context, machine string) error {
	return l.whyUnreachable(ctx, machine, 0)
}

// whyUnreachable asks the engine once more after patience, if the machine runs and refuses a login.
func (l Lab) whyUnreachable(ctx context.Context, machine string, patience time.Duration) error {
	record := l.latestRecord(machine)
	if record.UUID == "" {
		return nil
	}
	if lost := l.lostIfNotRunning(ctx, record); lost != nil {
		return lost
	}
	limited, cancel := context.WithTimeout(ctx, watchEvery)
	defer cancel()
	client, err := l.Login(limited, machine)
	switch {
	case err == nil:
		client.Close()
		return nil
	case errors.Is(err, ssh.ErrHostKey) || errors.Is(err, ssh.ErrIncompatible) || errors.As(err, new(engine.HelperEndedError)):
		return fmt.Errorf("%s: %w", machine, err)
	}
	if why := l.whyNeverAnswers(ctx, record); why != nil {
		return &LostError{Machine: machine, Why: why.Error()}
	}
	select {
	case <-ctx.Done():
		return nil
	case <-time.After(patience):
		return l.lostIfNotRunning(ctx, record)
	}
}

func (l Lab) lostIfNotRunning(ctx context.Context, record state.Machine) error {
	// An engine may need this long to tell a reboot from a shutdown.
	ctx, cancel := context.WithTimeout(ctx, longestSilence)
	defer cancel()
	if current, err := l.Engine.State(ctx, record.Spec); err == nil && current != model.Running {
		return &LostError{Machine: record.Name, Why: l.Engine.WhyNotRunning(ctx, record.Spec, current)}
	}
	return nil
}

// AwaitLoss returns a *LostError once the machine is lost and waitedFor agrees, or nil when ctx
// ends. waitedFor is asked at each look at a machine that seems lost. It is for work that goes
// through OpenSSH, so a machine also counts as lost once the connections to it are dead.
func (l Lab) AwaitLoss(ctx context.Context, machine string, waitedFor func() bool) error {
	var dead atomic.Pointer[error]
	dead.Store(new(error))
	if g, err := l.Guest(machine); err == nil {
		watching, stop := context.WithCancel(ctx)
		var watcher sync.WaitGroup
		watcher.Go(func() { g.watchConnection(watching, func(why error) { dead.Store(&why) }) })
		defer watcher.Wait()
		defer stop()
	}
	return l.awaitLoss(ctx, machine, waitedFor, func() error { return *dead.Load() })
}

func (l Lab) awaitLoss(ctx context.Context, machine string, waitedFor func() bool, whyDead func() error) error {
	w := watch{Lab: l, lastSign: time.Now(), lastRunning: time.Now()}
	for looksWaited := 0; sleep(ctx, watchEvery); {
		if w.record.UUID == "" { // not read before, since most work is over by now
			w.record = l.latestRecord(machine)
		}
		switch why, dead := w.whyLost(ctx), whyDead(); {
		case ctx.Err() != nil:
		case (why == "" && dead == nil) || !waitedFor():
			looksWaited = 0
		case why != "":
			return &LostError{Machine: machine, Why: why}
		case looksWaited == looksAtADeadConnection:
			return &LostError{Machine: machine, Why: dead.Error(), CutOff: true}
		default:
			looksWaited++
		}
	}
	return nil
}

// A watch is what has been seen of one machine.
type watch struct {
	Lab
	record                state.Machine
	activity              engine.Activity
	lastSign, lastRunning time.Time
}

// whyLost returns why the machine counts as lost, or nothing.
func (w *watch) whyLost(ctx context.Context) string {
	current, err := w.Engine.State(ctx, w.record.Spec)
	if errors.Is(err, ssh.ErrLinkLost) {
		return err.Error()
	}
	// A snapshot of the lab keeps its guests paused for as long as it takes.
	if lab, _ := w.State.Lab(); err != nil || (current == model.Paused && lab.Saving.ID != "") {
		w.lastSign, w.lastRunning = time.Now(), time.Now()
		return ""
	}
	if current == model.Running {
		w.lastRunning = time.Now()
		return w.whyFrozen(ctx)
	}
	w.lastSign = time.Now()
	if current == model.Paused && time.Since(w.lastRunning) < longestPause {
		return ""
	}
	return w.Engine.WhyNotRunning(ctx, w.record.Spec, current)
}

// whyFrozen looks for a sign of life in a running machine. What the engine cannot count is taken for one.
func (w *watch) whyFrozen(ctx context.Context) string {
	// One question waits out the whole silence. Each would hold one of the daemon's few workers.
	asking, cancel := context.WithTimeout(ctx, max(watchEvery, longestSilence-time.Since(w.lastSign)))
	defer cancel()
	activity, err := w.Engine.Activity(asking, w.record.Spec, w.activity)
	switch {
	case asking.Err() != nil:
		return fmt.Sprintf("%s says that it runs, but its %s no longer answers", w.Info.Name, w.Info.Hypervisor)
	case err != nil || activity != w.activity:
		w.activity, w.lastSign = activity, time.Now()
		return ""
	case time.Since(w.lastSign) < longestSilence:
		return ""
	}
	why := fmt.Sprintf("%s says that it runs, but it is frozen or off the network: it has sent nothing for %s", w.Info.Name, longestSilence)
	log, _, _ := w.Engine.Log(ctx, w.record.Spec, -16<<10)
	for _, line := range slices.Backward(lastLines(string(log), 100)) {
		if strings.Contains(line, "Kernel panic") {
			return why + " (console: " + line + ")"
		}
	}
	return why
}
