package tasks

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"mctl/pkg/event"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBroken = errors.New("broken")

func succeed() error { return nil }
func fail() error    { return errBroken }

// A rig runs a phase in a synctest bubble. Its jobs end when they are told to.
type rig struct {
	gates    map[string]chan func() error
	outcomes chan Outcomes

	mu               sync.Mutex
	started, running []string
	events           []event.Event
}

func begin(ctx context.Context, p Phase) *rig {
	r := &rig{gates: map[string]chan func() error{}, outcomes: make(chan Outcomes, 1)}
	locked := func(change func()) {
		r.mu.Lock()
		defer r.mu.Unlock()
		change()
	}
	p.Emit = func(e event.Event) { locked(func() { r.events = append(r.events, e) }) }
	for _, name := range p.Machines {
		r.gates[name] = make(chan func() error)
	}
	go func() {
		r.outcomes <- p.Run(ctx, func(ctx context.Context, name string, stage func(string)) error {
			locked(func() { r.started, r.running = append(r.started, name), append(r.running, name) })
			defer locked(func() { r.running = slices.DeleteFunc(r.running, func(other string) bool { return other == name }) })
			stage("starting")
			stage("starting")
			select {
			case ending := <-r.gates[name]:
				return ending()
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	}()
	synctest.Wait()
	return r
}

func (r *rig) end(name string, ending func() error) {
	r.gates[name] <- ending
	synctest.Wait()
}

func (r *rig) last() event.Event { return r.events[len(r.events)-1] }

func TestAnyGraphEndsWithinItsLimitAndWastesNoTurn(t *testing.T) {
	endings := []func() error{succeed, succeed, succeed, fail, func() error { panic("boom") }, func() error { runtime.Goexit(); return nil }}
	rapid.Check(t, func(t *rapid.T) {
		p := Phase{Limit: rapid.IntRange(1, 4).Draw(t, "limit"), After: map[string][]string{}}
		var sorted []string // each after those that it depends on
		for i := range rapid.IntRange(1, 9).Draw(t, "tasks") {
			task := fmt.Sprint("m", i)
			for _, earlier := range sorted {
				if rapid.IntRange(0, 3).Draw(t, "edge") == 3 {
					p.After[task] = append(p.After[task], earlier)
				}
			}
			sorted = append(sorted, task)
		}
		p.Machines = rapid.Permutation(sorted).Draw(t, "file order")
		cancelAt := rapid.IntRange(0, 20).Draw(t, "cancel at")

		rapid.SyncTest(t, func(t *rapid.T) {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			r, passed := begin(ctx, p), map[string]bool{} // of the tasks that have ended
			for step := 0; step != cancelAt; step++ {
				var free []string
				for _, task := range sorted {
					failed := slices.ContainsFunc(p.After[task], func(name string) bool { ok, ended := passed[name]; return ended && !ok })
					waits := slices.ContainsFunc(p.After[task], func(name string) bool { _, ended := passed[name]; return !ended })
					switch _, ended := passed[task]; {
					case ended:
					case failed:
						passed[task] = false
					case !waits:
						free = append(free, task)
					}
				}
				if len(r.running) != min(p.Limit, len(free)) || slices.ContainsFunc(r.running, func(name string) bool { return !slices.Contains(free, name) }) {
					t.Fatalf("%q run at limit %d while %q may", r.running, p.Limit, free)
				}
				if len(free) == 0 {
					break
				}
				name := rapid.SampledFrom(slices.Sorted(slices.Values(r.running))).Draw(t, "next")
				ending := rapid.IntRange(0, len(endings)-1).Draw(t, "ending")
				r.end(name, endings[ending])
				passed[name] = ending < 3
			}
			cancel()
			got, want := map[bool][]string{}, map[bool][]string{}
			for _, o := range <-r.outcomes {
				got[o.Err == nil] = append(got[o.Err == nil], o.Machine)
			}
			for _, task := range p.Machines {
				want[passed[task]] = append(want[passed[task]], task)
			}
			if !reflect.DeepEqual(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
			if once := slices.Compact(slices.Sorted(slices.Values(r.started))); len(once) != len(r.started) {
				t.Fatalf("a task ran twice: %q", r.started)
			}
		})
	})
}

func TestOneAtATimeGoesInTheFilesOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := begin(t.Context(), Phase{Limit: 1, Machines: []string{"c", "a", "d", "b"}})
		for len(r.running) > 0 {
			r.end(r.running[0], fail)
		}
		if got := strings.Join(r.started, " "); got != "c a d b" {
			t.Errorf("got %s", got)
		}
	})
}

func TestAFailedDependencyFailsItsDependentsAtOnceAndByName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := begin(t.Context(), Phase{Limit: 2, Machines: []string{"web", "slow", "db"}, After: map[string][]string{"web": {"slow", "db"}}})
		r.end("db", fail)
		want := event.Event{Kind: event.Failed, Machine: "web", Message: "was not started: it depends on db, which failed"}
		if !slices.ContainsFunc(r.events, func(e event.Event) bool { return reflect.DeepEqual(e, want) }) || !slices.Equal(r.running, []string{"slow"}) {
			t.Errorf("%q run after %+v", r.running, r.events)
		}
		r.end("slow", succeed)
		failures := <-r.outcomes
		if err, ok := errors.AsType[*DependencyError](failures[0].Err); !ok || *err != (DependencyError{Machine: "web", Dependency: "db"}) {
			t.Errorf("got %v", failures)
		}
	})
}

func TestAMachinesTimeStartsWithItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := begin(t.Context(), Phase{Limit: 1, Machines: []string{"a", "b"}})
		time.Sleep(time.Hour) // of the bubble's clock
		r.end("a", succeed)
		time.Sleep(time.Minute)
		r.end("b", succeed)
		if hosts := <-r.outcomes; hosts[0].Elapsed != time.Hour || hosts[1].Elapsed != time.Minute {
			t.Errorf("got %+v", hosts)
		}
	})
}

func TestEventsTellEachStageOnceAndLeaveOutQuietTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := begin(t.Context(), Phase{Name: "boot", Goal: "ready", Limit: 2, Machines: []string{"web", "db"}, After: map[string][]string{"web": {"db"}},
			Quiet: map[string]bool{"db": true}, Details: map[string]string{"web": "10.0.0.11"}})
		r.end("db", succeed)
		r.end("web", succeed)
		want := []event.Event{
			{Kind: event.Phase, Name: "boot", Machines: []string{"web"}},
			{Kind: event.Stage, Machine: "web", Name: "waiting for db"},
			{Kind: event.Stage, Machine: "web", Name: "starting"},
			{Kind: event.Done, Machine: "web", Name: "ready", Message: "10.0.0.11"},
		}
		if !reflect.DeepEqual(r.events, want) {
			t.Errorf("got %+v", r.events)
		}
	})
}

func TestCancellationStartsNothingMoreAndSaysInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		r := begin(ctx, Phase{Limit: 1, Machines: []string{"a", "b", "c"}, After: map[string][]string{"c": {"b"}}})
		cancel()
		if failures := <-r.outcomes; len(failures.Passed()) > 0 || len(r.started) != 1 || r.last().Message != "interrupted" {
			t.Errorf("%q started, and gave %v and %+v", r.started, failures, r.last())
		}
	})
}

func TestAJobThatPanicsOrExitsItsGoroutineFailsWithAnEvent(t *testing.T) {
	for says, ending := range map[string]func() error{
		"a: internal error: boom":                     func() error { panic("boom") },
		"a: internal error: ended without an outcome": func() error { runtime.Goexit(); return nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			r := begin(t.Context(), Phase{Machines: []string{"a"}})
			r.end("a", ending)
			if err := (<-r.outcomes).Err(); !strings.HasPrefix(fmt.Sprint(err), says) || r.last().Kind != event.Failed {
				t.Errorf("got %v after %+v", err, r.events)
			}
		})
	}
}

func TestCleanupOutlastsACancellationByItsGraceAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, interrupt := context.WithCancel(t.Context())
		cleanup, cancel := Cleanup(ctx, time.Second)
		defer cancel()
		time.Sleep(time.Hour)
		interrupt()
		interrupted := time.Now()
		<-cleanup.Done()
		if lasted := time.Since(interrupted); lasted != time.Second {
			t.Errorf("it lasted %s", lasted)
		}
	})
}

func TestAMachinesEndIsReportedBeforeItsDependentStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []string
		Phase{Machines: []string{"web", "db"}, After: map[string][]string{"web": {"db"}}, Emit: func(e event.Event) {
			if e.Kind == event.Done {
				time.Sleep(time.Second) // a slow terminal
				order = append(order, e.Machine+" done")
			}
		}}.Run(t.Context(), func(_ context.Context, name string, _ func(string)) error {
			order = append(order, name)
			return nil
		})
		if got := strings.Join(order, ", "); got != "db, db done, web, web done" {
			t.Errorf("got %s", got)
		}
	})
}
