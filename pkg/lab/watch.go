package lab

import (
	"context"
	"errors"
	"fmt"
	"time"

	"mctl/pkg/boot"
	"mctl/pkg/guest"
	"mctl/pkg/hypervisor"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

const (
	watchEvery = 4 * time.Second
	// A pause may be brief, and a guest that reboots is quiet for a while. Both limits leave
	// time to end the command within a minute.
	longestPause   = 15 * time.Second
	longestSilence = 35 * time.Second
)

// A watcher notices that a machine is lost while a command works in it. It judges from outside
// the guest, because a busy guest and a frozen one look the same over SSH: the busy one's kernel
// still acknowledges the connection's keep-alives, and one that reboots reads its disk.
type watcher struct{ *Lab }

// During runs work, and ends it with a *guest.LostError if the machine stops or freezes.
func (w watcher) During(ctx context.Context, machine string, work func(context.Context) error) error {
	working, end := context.WithCancelCause(ctx)
	lost := make(chan error, 1)
	go func() {
		err := w.Await(working, machine, func() bool { return true })
		end(err)
		lost <- err
	}()
	err := work(working)
	end(nil)
	_, ran := errors.AsType[*ssh.ExitError](err)
	switch why := <-lost; {
	case err == nil || ran || ctx.Err() != nil || errors.As(err, new(notRunningError)):
		return err
	case why != nil:
		return why
	}
	if why := w.Explain(ctx, machine); why != nil && !errors.Is(err, ssh.ErrHostKey) {
		return why
	}
	return err
}

// Explain returns why a machine cannot be reached, if libvirt or its host key says.
func (w watcher) Explain(ctx context.Context, machine string) error {
	ctx, cancel := context.WithTimeout(ctx, watchEvery)
	defer cancel()
	record, err := w.dir.Machine(machine)
	if err != nil { // as for a host of another inventory
		record.UUID = w.machine(machine).uuid()
	}
	if record.UUID == "" {
		return nil
	}
	if current, err := w.hv.State(ctx, record.UUID); err == nil && current != hypervisor.Running {
		return &guest.LostError{Machine: machine, Why: w.hv.WhyNotRunning(ctx, record.UUID, current)}
	}
	client, err := w.login(ctx, machine)
	if err == nil {
		client.Close()
	} else if errors.Is(err, ssh.ErrHostKey) {
		return fmt.Errorf("%s: %w", machine, err)
	}
	return nil
}

// Await returns a *guest.LostError once the machine is lost and waitedFor agrees, or nil when ctx ends.
func (w watcher) Await(ctx context.Context, machine string, waitedFor func() bool) error {
	v := vigil{watcher: w, lastSign: time.Now(), lastRunning: time.Now()}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(watchEvery):
		}
		if v.record.UUID == "" {
			// Not before, since most work is over by now. A destroy may have taken the file.
			if v.record, _ = w.dir.Machine(machine); v.record.UUID == "" {
				v.record = w.machine(machine).record
			}
		}
		if why := v.look(ctx); why != "" && ctx.Err() == nil && waitedFor() {
			return &guest.LostError{Machine: machine, Why: why}
		}
	}
}

// A vigil is what has been seen of one machine.
type vigil struct {
	watcher
	record                state.Machine
	packets, reads        int64
	lastSign, lastRunning time.Time
}

// look returns why the machine counts as lost, or nothing.
func (v *vigil) look(ctx context.Context) string {
	current, err := v.hv.State(ctx, v.record.UUID)
	if errors.Is(err, ssh.ErrLinkLost) {
		return err.Error()
	}
	// A snapshot of the lab keeps its guests paused for as long as it takes.
	if lab, _ := v.dir.Lab(); err != nil || (current == hypervisor.Paused && lab.Saving.ID != "") {
		v.lastSign, v.lastRunning = time.Now(), time.Now()
		return ""
	}
	if current == hypervisor.Running {
		v.lastRunning = time.Now()
		return v.listen(ctx)
	}
	if v.lastSign = time.Now(); current == hypervisor.Paused && time.Since(v.lastRunning) < longestPause {
		return ""
	}
	return v.hv.WhyNotRunning(ctx, v.record.UUID, current)
}

// listen looks for a sign of life in a running machine. What libvirt cannot count is taken for one.
func (v *vigil) listen(ctx context.Context) string {
	// One question waits out the whole silence. Each would hold one of the daemon's few workers.
	asking, cancel := context.WithTimeout(ctx, max(watchEvery, longestSilence-time.Since(v.lastSign)))
	defer cancel()
	packets, err := v.hv.PacketsSent(asking, v.record)
	reads := v.reads
	if err == nil && packets == v.packets {
		reads, err = v.hv.DiskReads(asking, v.record.UUID)
	}
	switch {
	case asking.Err() != nil:
		return "libvirt says that it runs, but its QEMU no longer answers"
	case err != nil || packets != v.packets || reads != v.reads:
		v.packets, v.reads, v.lastSign = packets, reads, time.Now()
		return ""
	case time.Since(v.lastSign) < longestSilence:
		return ""
	}
	why := fmt.Sprintf("libvirt says that it runs, but it is frozen or off the network: it has sent nothing for %s", longestSilence)
	if pool, err := v.hv.Pool(ctx, v.Lab.record.Backend.Pool); err == nil {
		log, _, _ := pool.Read(ctx, v.owner().Volume(v.record.Name, hypervisor.ConsoleVolume), -16<<10)
		if line := boot.KernelPanic(log); line != "" {
			why += " (console: " + line + ")"
		}
	}
	return why
}
