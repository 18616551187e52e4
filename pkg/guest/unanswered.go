package guest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"mctl/pkg/model"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

// This file looks, from outside, for reasons why a running guest will never answer at its address.

const (
	// lookOutsideEvery is how often that is done while a guest is waited for.
	lookOutsideEvery = 10 * time.Second
	// longestQuiet is how long after its boot a guest may take to open its SSH port.
	longestQuiet = 90 * time.Second
)

func unanswered(err error) bool {
	return errors.Is(err, ssh.ErrNoAnswer) || errors.Is(err, syscall.EHOSTUNREACH)
}

// portClosed reports whether a login has not even got a connection.
func portClosed(err error) bool {
	return (unanswered(err) && !errors.Is(err, ssh.ErrNoGreeting)) || strings.Contains(err.Error(), "refused")
}

// A quiet is a time in which a guest's SSH port has stayed closed and its console has printed nothing.
type quiet struct {
	since   time.Time
	printed int64
}

// final notes a failed login and the console's length, and reports whether waiting is of no more
// use. That is never so for a guest that is not known to have booted.
func (q *quiet) final(err error, booted bool, printed int64, now time.Time) bool {
	if !portClosed(err) || !booted || printed == 0 || printed != q.printed {
		*q = quiet{now, printed}
	}
	return now.Sub(q.since) >= longestQuiet
}

// lookOutside returns a reason to stop waiting for a login that has failed with err, or nil.
func (w *wait) lookOutside(ctx context.Context, err error) error {
	if w.whyNeverAnswers == nil || time.Since(w.lookedOutside) < lookOutsideEvery {
		return nil
	}
	defer func() { w.lookedOutside = time.Now() }()
	if why := w.whyNeverAnswers(ctx); why != nil || !w.Record.Secured {
		return why
	}
	log, printed, _ := w.Engine.Log(ctx, w.Record.Spec, -1024)
	if printed != w.quiet.printed && w.quiet.printed != 0 {
		w.refusals.settled = false // it may be rebooting
	}
	if w.quiet.final(err, w.refusals.settled || strings.HasSuffix(lastLine(log), "login:"), printed, time.Now()) {
		return fmt.Errorf("it has booted, but has kept its SSH port closed for %s: %w", longestQuiet, err)
	}
	return nil
}

func lastLine(log []byte) string { return strings.Join(lastLines(string(log), 1), "") }

// whyNeverAnswers returns a reason that one look can find, or nil.
func (l Lab) whyNeverAnswers(ctx context.Context, record state.Machine) error {
	// A kernel that is going to reboot does not print this.
	if log, _, _ := l.Engine.Log(ctx, record.Spec, -1024); strings.Contains(lastLine(log), "end Kernel panic") {
		return errors.New("its kernel has panicked")
	}
	for _, address := range l.strayAddresses(ctx, record) {
		moved := record
		moved.IP = address
		// One NIC may get its address a moment before another.
		if l.admits(ctx, moved) && sleep(ctx, lookOutsideEvery/2) && l.staysSilent(ctx, record) {
			return fmt.Errorf("it has taken the address %s in place of %s, which is kept for the MAC %s. A bridge or bond over its first NIC "+
				"has to have that MAC too. Log in with `mctl ssh %s -- -o HostName=%[1]s` to set it", address, record.IP, record.MAC, record.Name)
		}
	}
	return nil
}

// strayAddresses returns those on the management network that are in use, and no machine's own.
func (l Lab) strayAddresses(ctx context.Context, record state.Machine) []netip.Addr {
	find := l.Engine.Capabilities().AddressesInUse
	i := slices.IndexFunc(l.Layout.Networks, func(n model.Network) bool { return n.Name == model.Management })
	if find == nil || i < 0 {
		return nil
	}
	found, _ := find(ctx, record.Spec) // without them, the wait only takes its time
	return slices.DeleteFunc(found, func(address netip.Addr) bool {
		return address == record.IP || !l.Layout.Networks[i].CIDR.Contains(address) ||
			slices.ContainsFunc(l.Layout.Machines, func(m state.Machine) bool { return m.IP == address })
	})
}

// admits reports whether the guest at the record's address shows its pinned key, and takes its client key.
func (l Lab) admits(ctx context.Context, record state.Machine) bool {
	g, err := l.guest(record)
	if err != nil {
		return false
	}
	client, err := g.pinnedLogin(ctx)
	if err == nil {
		client.Close()
	}
	return err == nil
}

func (l Lab) staysSilent(ctx context.Context, record state.Machine) bool {
	for range 3 {
		conn, _, err := l.dialEach(ctx, record)
		if err == nil {
			_ = conn.Close()
			return false
		}
	}
	return ctx.Err() == nil
}
