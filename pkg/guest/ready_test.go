package guest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	sshd "golang.org/x/crypto/ssh"

	"mctl/pkg/event"
	"mctl/pkg/model"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A turn is one command that a guest expects, and its answer.
type turn struct {
	// command is probe, wait (a probe that waits for cloud-init), set-up, or a
	// ready command.
	command string
	output  string
	status  uint32
	drop    bool // the connection, instead of answering
}

// A fakeGuest is an SSH server that runs nothing: it answers from a list, and
// interrupts the wait at a command that the list does not have.
type fakeGuest struct {
	Guest
	t       *testing.T
	hostKey ssh.KeyPair
	stamps  string // as the probe prints them when all is set up

	mu                  sync.Mutex
	turns               []turn
	connections, logins int
	stages              []string
}

func newFakeGuest(t *testing.T) *fakeGuest {
	t.Parallel()
	f := &fakeGuest{Guest: newGuest(), t: t}
	f.hostKey = f.Keys.Host
	for part, stamp := range stampsIn(f.stale(nil)) {
		f.stamps += "stamp " + part + " " + stamp + "\n"
	}
	return f
}

func (f *fakeGuest) await(turns ...turn) (state.Machine, error) {
	f.turns = turns
	ctx, cancel := context.WithTimeout(f.t.Context(), 2*time.Minute) // only so that a broken test ends
	defer cancel()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { f.serve(conn, cancel) })
		}
	})
	f.Dial = func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	}
	record, err := f.Await(ctx, func(stage string) { f.stages = slices.Compact(append(f.stages, stage)) })
	_ = listener.Close()
	serving.Wait()
	if len(f.turns) > 0 {
		f.t.Errorf("the wait ended with %v before %+v", err, f.turns)
	}
	return record, err
}

func (f *fakeGuest) serve(conn net.Conn, interrupt func()) {
	defer conn.Close()
	config := &sshd.ServerConfig{PublicKeyCallback: func(c sshd.ConnMetadata, key sshd.PublicKey) (*sshd.Permissions, error) {
		if c.User() != f.Record.User || !bytes.Equal(key.Marshal(), f.Keys.Client.Signer().PublicKey().Marshal()) {
			return nil, errors.New("denied")
		}
		return nil, nil
	}}
	f.mu.Lock()
	config.AddHostKey(f.hostKey.Signer())
	f.hostKey = f.Keys.Host // as cloud-init installs it
	f.connections++
	f.mu.Unlock()
	_, channels, requests, err := sshd.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go sshd.DiscardRequests(requests)
	f.mu.Lock()
	f.logins++
	f.mu.Unlock()
	for offered := range channels {
		channel, requests, err := offered.Accept()
		if err != nil {
			return
		}
		request, open := <-requests
		if !open {
			return
		}
		_ = request.Reply(true, nil)
		input, _ := io.ReadAll(channel)
		answer, expected := f.next(string(request.Payload[4:]), string(input))
		if !expected {
			interrupt()
		}
		if !expected || answer.drop {
			return
		}
		_, _ = io.WriteString(channel, answer.output)
		_, _ = channel.SendRequest("exit-status", false, sshd.Marshal(struct{ Status uint32 }{answer.status}))
		_ = channel.Close()
	}
}

func (f *fakeGuest) next(command, input string) (answer turn, expected bool) {
	switch {
	case command == AsRoot(f.Record.User, "sh -s") && strings.Contains(input, "\nWAIT="):
		command = "probe as root"
	case command == AsRoot(f.Record.User, "sh -s"):
		command = "set-up"
	case strings.Contains(input, "\nWAIT=yes\n"):
		command = "wait"
	case command == "sh -s":
		command = "probe"
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.turns) == 0 || f.turns[0].command != command {
		return turn{}, false
	}
	answer, f.turns = f.turns[0], f.turns[1:]
	return answer, true
}

func TestAGuestThatIsSetUpCostsOneLoginAndOneCommand(t *testing.T) {
	f := newFakeGuest(t)
	record, err := f.await(turn{command: "probe", output: f.stamps})
	equal(t, []any{err, record.Secured, f.logins, f.stages}, []any{nil, true, 1, []string{"waiting for SSH"}})
}

func TestAGuestIsNotReadyWhileCloudInitRuns(t *testing.T) {
	f := newFakeGuest(t)
	_, err := f.await(turn{command: "probe", output: "busy cloud-init\n"})
	equal(t, fmt.Sprint(err), "waiting for the boot to finish: cloud-init has not finished: context canceled")
}

func TestAGuestIsSetUpOnceCloudInitHasFinished(t *testing.T) {
	f := newFakeGuest(t)
	_, err := f.await(turn{command: "probe", output: "busy cloud-init\n"}, turn{command: "wait", output: `result {"v1": {"errors": []}}`}, turn{command: "set-up"})
	equal(t, []any{err, f.stages}, []any{nil, []string{"waiting for SSH", "waiting for cloud-init", "setting up"}})
}

func TestCloudInitsErrorsEndTheWaitAtOnce(t *testing.T) {
	f := newFakeGuest(t)
	_, err := f.await(turn{command: "probe", output: `result {"v1": {"errors": ["no package", "no user"]}}`})
	equal(t, fmt.Sprint(err), "waiting for the boot to finish: cloud-init failed: no package; no user")
	if waiting, ok := errors.AsType[*NotReadyError](err); !ok || !strings.Contains(waiting.Hint, "cloud-init.log") {
		t.Errorf("got %#v", err)
	}
}

func TestACloudInitThatHasDiedEndsTheWaitAtOnce(t *testing.T) {
	f := newFakeGuest(t)
	_, err := f.await(turn{command: "probe", output: "busy cloud-init\n"}, turn{command: "wait", output: "died cloud-init\n"})
	equal(t, fmt.Sprint(err), "waiting for the boot to finish: cloud-init failed: it has ended without a result")
	_, err = f.await(turn{command: "probe", output: `result {"v1": {"errors": []}}
status {"v1": {"stage": null, "datasource": "NoCloud", "init": {"start": 1.5, "finished": 2},
status "modules-init": {"start": null, "finished": null}, "modules-config": {"start": 3, "finished": null}}}`})
	equal(t, fmt.Sprint(err), "waiting for the boot to finish: cloud-init failed: it has died in its stage modules-config")
}

func TestAGuestWhoseCloudInitFailsAfterItsDiskWasRaisedIsGrownAndRebootedOnce(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits between its tries")
	}
	f := newFakeGuest(t)
	f.Record.DiskRaised = true
	died := turn{command: "probe", output: "died cloud-init\n"}
	mend := []turn{died, {command: "set-up"}, {command: "set-up"}, {command: "probe", output: "died cloud-init\nstamp restart due\n"}, {command: "probe", drop: true}}
	record, err := f.await(append(mend, turn{command: "probe", output: f.stamps})...)
	equal(t, []any{err, record.DiskRaised}, []any{nil, false})
	_, err = f.await(append(mend, died)...)
	equal(t, errors.Is(err, errCloudInit), true)
}

func TestALoginThatLeadsToNoShellEndsTheWait(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits out each try")
	}
	f := newFakeGuest(t)
	_, err := f.await(slices.Repeat([]turn{{command: "probe", status: 1}}, probeTries)...)
	equal(t, errors.Is(err, errNoShell), true)
}

func TestRefusalsAreFinalOnceTheyOutlastABoot(t *testing.T) {
	began := time.Now()
	// finalAt returns the second of the refusal that ends the wait, when they come every five from first on.
	finalAt := func(r refusals, first int, err error) int {
		r.began = began
		for second := first; second < 1000; second += 5 {
			if r.final(err, began.Add(time.Duration(second)*time.Second)) {
				return second
			}
		}
		return -1
	}
	equal(t, finalAt(refusals{settled: true}, 0, ssh.ErrDenied), 10)
	equal(t, finalAt(refusals{}, 10, ssh.ErrDenied), 40)
	equal(t, finalAt(refusals{}, 100, ssh.ErrHostKey), 300)
	equal(t, finalAt(refusals{settled: true}, 0, errors.Join(ssh.ErrDenied, ssh.ErrBooting)), -1)
	equal(t, finalAt(refusals{settled: true}, 0, ssh.ErrNoAnswer), -1)
}

func TestAClosedPortIsFinalOnlyInAGuestThatHasBootedAndPrintsNothing(t *testing.T) {
	final := func(err error, booted bool, first, later int64) bool {
		q, now := quiet{}, time.Now()
		return q.final(err, booted, first, now) || q.final(err, booted, later, now.Add(longestQuiet))
	}
	equal(t, final(ssh.ErrNoAnswer, true, 900, 900), true)
	equal(t, final(errors.New("connection refused"), true, 900, 900), true)
	equal(t, final(ssh.ErrNoAnswer, false, 900, 900), false)
	equal(t, final(ssh.ErrNoAnswer, true, 900, 950), false)
	equal(t, final(ssh.ErrNoAnswer, true, 0, 0), false) // a host that keeps no log of the console
	equal(t, final(ssh.ErrNoGreeting, true, 900, 900), false)
}

func TestAGuestIsNotReadyWhileNologinKeepsUsersOut(t *testing.T) {
	f := newFakeGuest(t)
	_, err := f.await(turn{command: "probe", status: 254}, turn{command: "probe", output: f.stamps + "busy nologin\n"}, turn{command: "probe", output: f.stamps})
	equal(t, []any{err, f.logins, f.stages}, []any{nil, 1, []string{"waiting for SSH", "waiting for logins to open"}})
}

func TestAnotherHostKeyIsFinalOnceThePinnedOneWasSeen(t *testing.T) {
	f := newFakeGuest(t)
	f.hostKey, f.Record.Secured = must(ssh.NewKeyPair()), true
	if _, err := f.await(); !errors.Is(err, ssh.ErrHostKey) || f.logins != 0 {
		t.Errorf("got %v after %d logins", err, f.logins)
	}
}

func TestAnImagesOwnHostKeyIsWaitedOutAndNeverTrusted(t *testing.T) {
	f := newFakeGuest(t)
	f.hostKey = must(ssh.NewKeyPair())
	record, err := f.await(turn{command: "probe", output: f.stamps})
	equal(t, []any{err, record.Secured, f.logins, f.connections}, []any{nil, true, 1, 2})
}

func TestAddressesAreAwaitedAndLeasesLearnt(t *testing.T) {
	f := newFakeGuest(t)
	f.Record.NICs = []model.NIC{{MAC: "m1", Address: netip.MustParsePrefix("10.1.0.5/24"), Configure: true}, {MAC: "m2", Configure: true}, {MAC: "m3"}}
	early := f.stamps + "link eth1 m1\nlink eth2 m2\n3: eth2 inet 10.2.0.77/24\n"
	record, err := f.await(turn{command: "probe", output: early}, turn{command: "set-up"}, turn{command: "probe", output: early + "2: eth1 inet 10.1.0.5/24\n"})
	equal(t, []any{err, record.NICs[1].Leased.String(), f.Record.NICs[1].Leased.IsValid()}, []any{nil, "10.2.0.77", false})
}

func TestAReadyCommandMayPassLate(t *testing.T) {
	f := newFakeGuest(t)
	f.Ready = []string{"pg_isready"}
	_, err := f.await(turn{command: "probe", output: f.stamps}, turn{command: "pg_isready", status: 2}, turn{command: "pg_isready"})
	equal(t, []any{err, f.logins}, []any{nil, 1})
}

func TestAnEndedWaitTellsTheLastRealFailure(t *testing.T) {
	f := newFakeGuest(t)
	f.Ready = []string{"pg_isready"}
	_, err := f.await(turn{command: "probe", output: f.stamps}, turn{command: "pg_isready", status: 2})
	equal(t, fmt.Sprint(err), `running its ready commands: "pg_isready": exit status 2`)
}

func TestADroppedConnectionStartsTheChecksAgain(t *testing.T) {
	f := newFakeGuest(t)
	f.Ready = []string{"true"}
	probe := turn{command: "probe", output: f.stamps}
	_, err := f.await(probe, turn{command: "true", drop: true}, probe, turn{command: "true"})
	equal(t, []any{err, f.logins}, []any{nil, 2})
}

func TestACloudInitThatCannotBeReadIsAskedAsRootAndNeverTakenForFinished(t *testing.T) {
	f := newFakeGuest(t)
	unreadable := turn{command: "probe", output: "unreadable cloud-init\n"}
	_, err := f.await(unreadable, turn{command: "probe as root", status: 1})
	equal(t, fmt.Sprint(err), "waiting for the boot to finish: only root may read how far cloud-init is: exit status 1")
	_, err = f.await(unreadable, turn{command: "probe as root", output: `result {"v1": {"errors": ["no package"]}}`})
	equal(t, fmt.Sprint(err), "waiting for the boot to finish: cloud-init failed: no package")
}

func TestOnlyAFailureOfSudoIsBlamedOnSudo(t *testing.T) {
	w := &wait{failures: 1}
	equal(t, w.hint(&ssh.ExitError{Status: 1, Detail: "sudo: a password is required"}), "The login user needs sudo or doas without a password for this.")
	equal(t, w.hint(&ssh.ExitError{Status: 2, Detail: "growpart: failed"}), "")
}

func TestTheDetailsOfAWaitKeepAReadyCommandToThemselves(t *testing.T) {
	f := newFakeGuest(t)
	var details []string
	f.Ready, f.Emit = []string{"login s3cret"}, func(e event.Event) { details = append(details, e.Message) }
	failing := turn{command: "login s3cret", status: 2}
	_, err := f.await(turn{command: "probe", output: f.stamps}, failing, failing, turn{command: "login s3cret"})
	equal(t, []any{err, details}, []any{nil, []string{"running its ready commands: exit status 2"}})
}
