package guest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/model"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

const (
	// Trying a closed port costs the guest nothing; all else costs it CPU.
	dialEvery  = 100 * time.Millisecond
	retryEvery = time.Second
	// OpenSSH 9.8 and later lock out a client that is refused more often.
	deniedEvery = 5 * time.Second
	// A set-up script may meet a service that is still starting, but one that
	// keeps failing will not recover by the deadline.
	setUpTries = 5
	// The probe only reads, so it fails for good if the login does not lead to a shell.
	probeTries = 10
	// loginsClosed is sshd's own status, while nologin exists.
	loginsClosed = 254
	// A clock that is behind by less is left to the guest.
	mostLag = time.Minute

	readyCommands = "running its ready commands"
)

// A NotReadyError says which check a guest did not pass.
type NotReadyError struct {
	Check string
	Err   error
	Hint  string
}

func (e *NotReadyError) Error() string { return e.Check + ": " + e.Err.Error() }
func (e *NotReadyError) Unwrap() error { return e.Err }

// permanent marks a failure that waiting does not cure.
type permanent struct{ error }

func (h permanent) Unwrap() error { return h.error }

// pending marks a check that failed over a connection that is still good.
type pending struct{ error }

var errNoShell = errors.New("it lets mctl in, but runs no script for it")

// A wait is the progress of one guest towards ready.
type wait struct {
	Guest
	stage         func(string)
	client        *ssh.Client // nil while not logged in
	facts         facts
	fresh         bool // facts are from this attempt
	bootstrapped  bool
	denials       int
	refusals      refusals
	quiet         quiet
	lookedOutside time.Time
	failures      int    // of set-up scripts
	probeFailures int    // in a row
	detail        string // the last that was emitted
}

func (g Guest) newWait(stage func(string)) *wait {
	now := time.Now()
	return &wait{Guest: g, stage: stage, client: g.open, lookedOutside: now, refusals: refusals{began: now, settled: g.Record.Ready}}
}

type check struct {
	name string
	run  func(context.Context) error
}

// Await takes the guest through the readiness checks, until all have passed,
// one has failed for good, or ctx ends. It tells stage what it waits for. The
// record that it returns has what was learnt, even after an error.
func (g Guest) Await(ctx context.Context, stage func(string)) (state.Machine, error) {
	g.Record.NICs = slices.Clone(g.Record.NICs)
	g.Record.ClockBehind = g.Record.ClockBehind || g.ClockOffset != 0 // a boot puts the clock right
	// A container has the host's clock.
	g.CheckClock = g.CheckClock && !g.Record.ClockBehind && g.Record.Kind != model.Container
	w := g.newWait(stage)
	defer w.disconnect()
	checks := []check{
		{"waiting for SSH", w.connect},
		{"setting its clock", w.catchUp},
		{"waiting for the boot to finish", w.booted},
		{"setting up", w.configure},
		{"checking addresses", w.addressed},
		{"checking the network between members", w.reachesPeers},
		{readyCommands, w.ownChecks},
	}
	var last *NotReadyError
	for next := 0; next < len(checks); {
		err := checks[next].run(ctx)
		if err == nil {
			next++
			continue
		}
		// The end of ctx says less than the failure before it.
		if name := checks[next].name; ctx.Err() == nil || last == nil || last.Check != name {
			last = &NotReadyError{name, err, w.hint(err)}
		}
		if _, final := errors.AsType[permanent](err); final || errors.Is(err, ssh.ErrLinkLost) || errors.Is(err, ssh.ErrIncompatible) {
			return w.Record, last
		}
		if ctx.Err() == nil {
			w.explainWait(checks[next].name, err)
		}
		pause := retryEvery
		_, ran := errors.AsType[*ssh.ExitError](err)
		if _, connected := errors.AsType[pending](err); !ran && !connected {
			w.disconnect()
			next, pause = 0, w.pauseAfter(err)
		}
		w.fresh = false
		select {
		case <-ctx.Done():
			return w.Record, last
		case <-time.After(pause):
		}
	}
	w.Record.DiskRaised = false
	return w.Record, nil
}

// explainWait says why a check is tried again, unless it has just said so.
func (w *wait) explainWait(check string, err error) {
	// The user's command, and what it printed, may hold a secret.
	if exit, ran := errors.AsType[*ssh.ExitError](err); ran && check == readyCommands {
		err = &ssh.ExitError{Status: exit.Status}
	} else if check == readyCommands {
		err = errors.Unwrap(err)
	}
	if detail := check + ": " + err.Error(); detail != w.detail {
		w.detail = detail
		w.emit(event.Detail, detail)
	}
}

// pauseAfter returns how long to wait before connecting again.
func (w *wait) pauseAfter(err error) time.Duration {
	switch {
	case errors.Is(err, ssh.ErrDenied):
		w.denials++
		if w.denials > 1 {
			return deniedEvery
		}
		return retryEvery
	case errors.Is(err, ssh.ErrHostKey):
		return retryEvery
	}
	return dialEvery
}

func (w *wait) disconnect() {
	if w.client != nil {
		w.client.Close()
		w.client = nil
	}
}

// connect logs in, and tells a guest that is not up yet from one that will never let mctl in.
func (w *wait) connect(ctx context.Context) error {
	if w.client != nil { // from CatchUp
		return nil
	}
	err := w.secureAndLogIn(ctx)
	switch {
	case err == nil:
		w.refusals.count = 0
	case w.refusals.final(err, time.Now()):
		return permanent{err}
	default:
		if why := w.lookOutside(ctx, err); why != nil {
			return permanent{why}
		}
	}
	return err
}

func (w *wait) secureAndLogIn(ctx context.Context) (err error) {
	unsecuredBox := w.Record.Image.Scripted() && !w.Record.Secured && !w.Cloned
	if !w.bootstrapped {
		w.stage("waiting for SSH")
		if unsecuredBox {
			if err := w.bootstrapBox(ctx); err != nil {
				return err
			}
		}
	}
	w.client, err = w.pinnedLogin(ctx)
	wrongKeys := errors.Is(err, ssh.ErrHostKey) || errors.Is(err, ssh.ErrDenied)
	switch {
	case err == nil:
		w.Record.Secured = true
	case wrongKeys && unsecuredBox:
		return errors.Join(err, w.bootstrapBox(ctx))
	case errors.Is(err, ssh.ErrHostKey) && w.Record.Secured:
		return permanent{err}
	}
	return err
}

func (w *wait) bootstrapBox(ctx context.Context) error {
	err := w.bootstrap(ctx, func() { w.stage("setting up") })
	w.bootstrapped = w.bootstrapped || err == nil
	return w.setUpResult(err)
}

func (w *wait) setUpResult(err error) error {
	if exit, failed := errors.AsType[*ssh.ExitError](err); failed && exit.Status != loginsClosed {
		err = fmt.Errorf("the set-up script failed: %w", err)
		w.failures++
		if w.failures == setUpTries {
			return permanent{err}
		}
	}
	return err
}

// When a guest answers with its facts.
const atOnce, afterCloudInit = false, true

func (w *wait) refreshFacts(ctx context.Context, waitForCloudInit bool) (err error) {
	asked := time.Now()
	w.facts, err = w.probe(ctx, w.client, waitForCloudInit)
	if exit, failed := errors.AsType[*ssh.ExitError](err); !failed || exit.Status == loginsClosed {
		w.probeFailures = 0
	} else if w.probeFailures++; w.probeFailures == probeTries {
		return permanent{fmt.Errorf("%w: %w", errNoShell, err)}
	}
	if lag := asked.Sub(w.facts.clock); err == nil && !w.facts.clock.IsZero() && lag > mostLag {
		w.emit(event.Notice, fmt.Sprintf("setting its clock, which is %s behind", lag.Round(time.Second)))
		w.Record.ClockBehind = true
		err = w.catchUp(ctx)
	}
	w.fresh = err == nil
	if w.fresh {
		w.Record.Doas = w.facts.doas
		w.CheckClock = w.CheckClock && w.facts.clock.IsZero()
	}
	return err
}

func (w *wait) booted(ctx context.Context) error {
	if err := w.refreshFacts(ctx, atOnce); err != nil {
		return err
	}
	if w.facts.busy == "cloud-init" {
		w.stage("waiting for cloud-init")
		if err := w.refreshFacts(ctx, afterCloudInit); err != nil {
			return fmt.Errorf("cloud-init has not finished: %w", err)
		}
	}
	if w.facts.stamps["restart"] != "" {
		return errRestarting
	}
	if err := w.checkCloudInit(ctx); err != nil {
		return err
	}
	if w.facts.busy != "" {
		w.stage("waiting for logins to open")
		return pending{errors.New("nologin still keeps users out")}
	}
	return nil
}

func (w *wait) configure(ctx context.Context) error {
	text := w.stale(w.facts.stamps)
	if text == "" {
		return nil
	}
	w.stage("setting up")
	w.fresh = false
	_, err := w.run(ctx, w.client, AsRoot(w.Record.User, "sh -s"), script(text, "sync\n"))
	// A machine is of use without its new neighbours' names.
	if rootRefused(err) && !slices.ContainsFunc(partNames(text), func(name string) bool { return name != "hosts" && name != "metrics" && name != proxyPart }) {
		w.emit(event.Warning, fmt.Sprintf("its /etc/hosts, routes or proxy are out of date, and stay so without sudo: %v", err))
		return nil
	}
	// The next step must not meet sshd while that is reloading.
	if err == nil && (slices.Contains(partNames(text), passwordsPart) || slices.Contains(partNames(text), proxyPart)) {
		w.disconnect()
		return w.connect(ctx)
	}
	return w.setUpResult(err)
}

func (w *wait) addressed(ctx context.Context) error {
	for i, nic := range w.Record.NICs {
		if !w.fresh {
			if err := w.refreshFacts(ctx, atOnce); err != nil {
				return err
			}
		}
		address, err := w.facts.addressOf(nic)
		if err != nil && nic.Configure {
			w.stage("waiting for addresses")
			return pending{err}
		}
		if !nic.Address.IsValid() {
			w.Record.NICs[i].Leased = address
		}
	}
	return nil
}

func (w *wait) ownChecks(ctx context.Context) error {
	for _, command := range w.Ready {
		w.stage(readyCommands)
		if _, err := w.client.Output(ctx, command, ""); err != nil {
			return fmt.Errorf("%q: %w", command, err)
		}
	}
	return nil
}

func (w *wait) hint(err error) string {
	denied := errors.Is(err, ssh.ErrDenied) && !errors.Is(err, ssh.ErrBooting)
	switch {
	case errors.Is(err, errCloudInit):
		return "The guest's /var/log/cloud-init.log has the details. If its disk is full, raise `disk` and run `mctl reload`."
	case errors.Is(err, ssh.ErrHostKey) && w.Record.Secured:
		return "Something has replaced the guest's host key, or answers in its place."
	case rootRefused(err):
		return "The login user needs sudo or doas without a password for this."
	case errors.Is(err, errNoShell):
		return "The login user needs a shell, a password that has not expired, and no ForceCommand in sshd_config."
	case errors.Is(err, ssh.ErrIncompatible):
		return "Change that in the guest's sshd_config, and in the step or image that has set it."
	case w.Record.Secured && denied:
		return "The key has to stay in the user's authorized_keys, and sshd_config has to admit the user (AllowUsers, AllowGroups) " +
			"and keys of the type ssh-ed25519 (PubkeyAcceptedAlgorithms)."
	case w.Record.Secured && portClosed(err):
		return "If its sshd has moved to another port, set ssh.port. A firewall in the guest has to let SSH in."
	case w.Record.Secured || errors.Is(err, ssh.ErrLinkLost) || w.failures > 0:
		return ""
	case denied && w.bootstrapped:
		return "Its sshd has to take keys of the type ssh-ed25519 from ~/.ssh/authorized_keys."
	case denied && w.Record.Image.Box:
		return "If the box has another user or key, set ssh.user and ssh.private_key."
	case errors.Is(err, ssh.ErrHostKey) && w.bootstrapped:
		return "Its sshd has to use the host key /etc/ssh/ssh_host_ed25519_key."
	case denied || errors.Is(err, ssh.ErrHostKey):
		return "An image that is not a box needs cloud-init with the NoCloud datasource, and an sshd that admits the user and keys of the type ssh-ed25519."
	case errors.As(err, new(permanent)):
		return ""
	}
	return "The image has to boot, run DHCP on its first NIC and start sshd."
}
