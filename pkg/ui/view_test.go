package ui

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"mctl/pkg/event"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s\nquoted: %q", got, want, got)
	}
}

// show emits the events 200 ms apart on a fake clock.
func show(t *testing.T, opts Options, events ...event.Event) (stdout, stderr string) {
	var out, err strings.Builder
	opts.Stdout, opts.Stderr = &out, &err
	synctest.Test(t, func(*testing.T) {
		v := New(opts)
		defer v.Close()
		for _, e := range events {
			v.Emit(e)
			time.Sleep(200 * time.Millisecond)
		}
	})
	return out.String(), err.String()
}

func story() []event.Event {
	const mib = 1 << 20
	return []event.Event{
		{Kind: event.Notice, Message: "using TCG"},
		{Kind: event.Progress, Name: "uploading lean", Total: 4 * mib},
		{Kind: event.Progress, Name: "uploading lean", Done: mib, Total: 4 * mib},
		{Kind: event.Progress, Name: "uploading lean", Done: 4 * mib, Total: 4 * mib},
		{Kind: event.Phase, Name: "boot", Machines: []string{"web", "db"}},
		{Kind: event.Stage, Machine: "web", Name: "starting"},
		{Kind: event.Stage, Machine: "web", Name: "waiting for SSH", Message: "refused"},
		{Kind: event.Warning, Machine: "db", Message: "slow <disk>"},
		{Kind: event.Done, Machine: "web", Name: "ready", Message: "192.0.2.1", Elapsed: 8120 * time.Millisecond},
		{Kind: event.Failed, Machine: "db", Message: "no SSH", Elapsed: 5 * time.Minute},
		{Kind: event.Step, Name: "site", Machines: []string{"web"}},
		{Kind: event.Output, Name: "site", Message: "\x1b[32mok\x1b[0m\n"},
		{Kind: event.StepDone, Name: "site", Elapsed: time.Second},
		{Kind: event.StepFailed, Name: "app", Message: "a task failed", Elapsed: 2 * time.Second},
		{Kind: event.Summary, Message: "1 of 2 ready", Elapsed: time.Hour, Timings: []event.Timing{{Name: "boot", Elapsed: time.Minute}}},
	}
}

func TestPlainPrintsALineForEachChange(t *testing.T) {
	stdout, stderr := show(t, Options{}, story()...)
	equal(t, stdout, "\x1b[32mok\x1b[0m\n")
	equal(t, stderr, `using TCG
uploading lean: 0 B of 4 MiB (0%)
uploading lean: 4 MiB of 4 MiB (100%)
==> boot: web, db
web: starting (0.0s)
web: waiting for SSH (0.2s)
warning: db: slow <disk>
web: ready in 8.1s: 192.0.2.1
db: failed after 5m00s: no SSH
==> step site: web
step site: done in 1.0s
step app: failed after 2.0s: a task failed
1 of 2 ready (1h00m: boot 1m00s)
`)
}

func TestJSONPrintsEventsOnStdoutAlone(t *testing.T) {
	stdout, stderr := show(t, Options{JSON: true, Color: true}, story()...)
	equal(t, stderr, "")
	equal(t, strings.ReplaceAll(stdout, `{"time":"2000-01-01T00:00:`, ""), `00.000Z","event":"notice","message":"using TCG"}
00.200Z","event":"progress","name":"uploading lean","total":4194304}
00.600Z","event":"progress","name":"uploading lean","done":4194304,"total":4194304}
00.800Z","event":"phase","machines":["web","db"],"name":"boot"}
01.000Z","event":"stage","machine":"web","name":"starting"}
01.200Z","event":"stage","machine":"web","name":"waiting for SSH","message":"refused"}
01.400Z","event":"warning","machine":"db","message":"slow <disk>"}
01.600Z","event":"done","machine":"web","name":"ready","message":"192.0.2.1","elapsed_seconds":8.12}
01.800Z","event":"failed","machine":"db","message":"no SSH","elapsed_seconds":300}
02.000Z","event":"step","machines":["web"],"name":"site"}
02.200Z","event":"output","name":"site","message":"\u001b[32mok\u001b[0m\n"}
02.400Z","event":"step_done","name":"site","elapsed_seconds":1}
02.600Z","event":"step_failed","name":"app","message":"a task failed","elapsed_seconds":2}
02.800Z","event":"summary","message":"1 of 2 ready","elapsed_seconds":3600,"timings":[{"name":"boot","seconds":60}]}
`)
}

func TestLongTransferIsReportedNowAndThen(t *testing.T) {
	var events []event.Event
	for i := range int64(60) {
		events = append(events, event.Event{Kind: event.Progress, Name: "reading", Done: i})
	}
	_, stderr := show(t, Options{}, events...)
	equal(t, stderr, "reading: 0 B\nreading: 25 B\nreading: 50 B\n")
}

func TestDetailsAreShownOnlyWhenVerboseAndARepeatedStageNever(t *testing.T) {
	events := []event.Event{
		{Kind: event.Stage, Machine: "web", Name: "ssh"},
		{Kind: event.Detail, Machine: "web", Message: "refused"},
		{Kind: event.Stage, Machine: "web", Name: "ssh"},
	}
	_, stderr := show(t, Options{}, events...)
	equal(t, stderr, "web: ssh (0.0s)\n")
	_, stderr = show(t, Options{Verbose: true}, events...)
	equal(t, stderr, "web: ssh (0.0s)\nweb: refused\n")
}

func TestALongSilenceIsBrokenWithWhatIsWaitedFor(t *testing.T) {
	var out strings.Builder
	synctest.Test(t, func(*testing.T) {
		v := New(Options{Stdout: &out, Stderr: &out, Heartbeat: true})
		defer v.Close()
		time.Sleep(31 * time.Second)
		v.Emit(event.Event{Kind: event.Phase, Name: "boot", Machines: []string{"db", "web", "queued"}})
		v.Emit(event.Event{Kind: event.Stage, Machine: "web", Name: "waiting for SSH"})
		time.Sleep(29 * time.Second)
		v.Emit(event.Event{Kind: event.Done, Machine: "db"})
		time.Sleep(20 * time.Second)
		v.Emit(event.Event{Kind: event.Detail, Message: "not shown, so the silence goes on"})
		time.Sleep(41 * time.Second)
		v.Emit(event.Event{Kind: event.Step, Name: "site"})
		time.Sleep(31 * time.Second)
	})
	equal(t, out.String(), `still working after 30.0s
==> boot: db, web, queued
web: waiting for SSH (0.0s)
db: done in 0.0s
still working after 1m30s: queued, web (waiting for SSH)
still working after 2m00s: queued, web (waiting for SSH)
==> step site
still working after 2m31s: step site
`)
}

func TestStageIsTimedByItsEventWhenThatSays(t *testing.T) {
	_, stderr := show(t, Options{},
		event.Event{Kind: event.Stage, Machine: "web", Name: "waiting for db"},
		event.Event{Kind: event.Stage, Machine: "web", Name: "starting", Elapsed: time.Millisecond},
	)
	equal(t, stderr, "web: waiting for db (0.0s)\nweb: starting (0.0s)\n")
}

func TestMachinesNeverShareALineOfOutput(t *testing.T) {
	stdout, _ := show(t, Options{},
		event.Event{Kind: event.Output, Machine: "a", Message: "one\ntw"},
		event.Event{Kind: event.Output, Machine: "a", Message: "o\nthree"},
		event.Event{Kind: event.Output, Machine: "b", Message: "four"},
	)
	equal(t, stdout, "a: one\na: two\na: three\nb: four\n")
}

func TestControlCharactersAreSpelledOut(t *testing.T) {
	_, stderr := show(t, Options{Color: true},
		event.Event{Kind: event.Failed, Machine: "a", Message: "\x1b[2J\r\a\u009b\u202e\xff\tone\ntwo\n"},
		event.Event{Kind: event.Notice, Message: "one\r\n  two\b\n"},
	)
	equal(t, stderr, "a: \x1b[31mfailed\x1b[0m after 0.0s: "+`\x1b[2J\r\a\u009b\u202e`+"\ufffd one two\none\n  two\\b\n")
}

func TestEmitAndCloseAreSafeFromAnyGoroutine(t *testing.T) {
	var stderr strings.Builder
	v := New(Options{Stderr: &stderr})
	var wg sync.WaitGroup
	emit := func() {
		for i := range 50 {
			wg.Go(func() { v.Emit(event.Event{Kind: event.Notice, Message: fmt.Sprint(i)}) })
		}
	}
	emit()
	wg.Wait()
	if n := strings.Count(stderr.String(), "\n"); n != 50 {
		t.Errorf("got %d lines", n)
	}
	emit()
	wg.Go(v.Close)
	v.Close()
	emit()
	wg.Wait()
}
