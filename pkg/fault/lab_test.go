package fault

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"mctl/pkg/model"
	"mctl/pkg/state"
	"mctl/pkg/usage"
)

// A testLab has three running machines, and a network that fails as often as it is told to.
type testLab struct {
	Lab
	t        *testing.T
	network  string
	failures []error
}

func newLab(t *testing.T) *testLab {
	l := &testLab{t: t, network: "untouched"}
	l.Dir, l.Machines = state.At(t.TempDir()), map[string]model.State{"a": model.Running, "b": model.Running, "c": model.Running}
	if err := os.Mkdir(l.Dir.Path(), 0o700); err != nil {
		t.Fatal(err)
	}
	l.SetNetwork = func(_ context.Context, faults []Fault) (err error) {
		if len(l.failures) > 0 {
			err, l.failures = l.failures[0], l.failures[1:]
			return err
		}
		l.network = fmt.Sprint(faults)
		return nil
	}
	l.Stop = func(_ context.Context, name string, kind Kind) error {
		l.Machines[name] = map[Kind]model.State{Pause: model.Paused, Crash: model.Stopped}[kind]
		return nil
	}
	l.Start = func(_ context.Context, names []string) error {
		l.Machines[names[0]] = model.Running
		return nil
	}
	return l
}

func (l *testLab) add(kind Kind, machines, others string) error {
	_, err := l.Add(l.t.Context(), Fault{Kind: kind, Machines: strings.Fields(machines), Others: strings.Fields(others)})
	return err
}

func (l *testLab) has(inForce, network string) {
	l.t.Helper()
	if got := fmt.Sprint(l.InForce()); got != inForce || l.network != network {
		l.t.Errorf("in force: %s, in the network: %s; want %s and %s", got, l.network, inForce, network)
	}
}

func (l *testLab) ok(errs ...error) {
	l.t.Helper()
	if err := errors.Join(errs...); err != nil {
		l.t.Fatal(err)
	}
}

func TestAMachineOnBothSidesOfAPartitionIsOnTheSmallerOne(t *testing.T) {
	l := newLab(t)
	l.ok(l.add(Partition, "a", "a b c"), l.add(Partition, "a b c", "c"))
	const both = "[partition a from b,c partition a,b from c]"
	l.has(both, both)
	if err := l.add(Partition, "a", "a"); !errors.As(err, new(usage.Error)) {
		t.Errorf("got %v", err)
	}
}

func TestAFaultReplacesItsLikeAndClearEndsThemAll(t *testing.T) {
	l := newLab(t)
	for _, delay := range []time.Duration{time.Second, time.Minute} {
		_, err := l.Add(t.Context(), Fault{Kind: Delay, Machines: []string{"a"}, Delay: delay})
		l.ok(err)
	}
	l.ok(l.add(Crash, "b", ""))
	l.has("[delay a 1m0s crash b]", "[delay a 1m0s]")
	cleared, err := l.Clear(t.Context(), Choice{})
	l.ok(err)
	l.has("[]", "[]")
	if len(cleared) != 2 || l.Machines["b"] != model.Running {
		t.Errorf("it cleared %v, and b is %s", cleared, l.Machines["b"])
	}
}

func TestAFaultEndsWhenItsMachineRunsAgainOrIsGone(t *testing.T) {
	l := newLab(t)
	l.ok(l.add(Pause, "a", ""), l.add(Crash, "b", ""))
	l.Machines["a"] = model.Running
	_, err := l.Renew(t.Context())
	l.Machines["a"] = model.Paused // as for a snapshot
	l.has("[crash b]", "untouched")
	l.ok(err, l.add(Isolate, "c", ""))
	delete(l.Machines, "c")
	_, err = l.Renew(t.Context())
	l.ok(err)
	l.has("[crash b]", "[]")
}

func TestAFaultThatFailsStaysOnRecordOnlyIfItCannotBeUndone(t *testing.T) {
	broken := errors.New("broken")
	for want, failures := range map[[2]string][]error{
		{"[]", "untouched"}:          {usage.Errorf("not on this backend")},
		{"[]", "[]"}:                 {broken},
		{"[isolate a]", "untouched"}: {broken, broken},
	} {
		l := newLab(t)
		if l.failures = failures; l.add(Isolate, "a", "") == nil {
			t.Errorf("%v went unreported", failures)
		}
		l.has(want[0], want[1])
	}
}

func TestFaultsOfFormatOneOpenWhole(t *testing.T) {
	l := newLab(t)
	l.ok(os.WriteFile(l.Dir.FaultsFile(), []byte(`{"faults": [{"kind": "partition", "machines": ["a"], "others": ["b"]},
		{"kind": "delay", "machines": ["a"], "delay_ns": 2000000, "jitter_ns": 1000000}, {"kind": "loss", "machines": ["c"], "percent": 2.5}]}`), 0o600))
	l.has("[partition a from b delay a 2ms ± 1ms loss c 2.5%]", "untouched")
}

func TestFaultsOfAnEarlierReleaseGetIDsInTheirOrder(t *testing.T) {
	l := newLab(t)
	l.ok(os.WriteFile(l.Dir.FaultsFile(), []byte(`{"faults": [{"kind": "isolate", "machines": ["a"]}, {"kind": "isolate", "machines": ["b"]}]}`), 0o600))
	_, err := l.Clear(t.Context(), Choice{ID: 2})
	l.ok(err)
	l.has("[isolate a]", "[isolate a]")
}

func TestRestoringSomeMachinesRestoresEachLinkOfTheirs(t *testing.T) {
	l := newLab(t)
	l.ok(l.add(Partition, "a", "b c"))
	l.ok(l.Restore(t.Context(), []string{"b"}, []Fault{{ID: 1, Kind: Partition, Machines: []string{"c"}, Others: []string{"a", "b"}}}))
	const both = "[partition a from c partition c from b]"
	if l.has(both, both); l.InForce()[1].ID != 2 {
		t.Errorf("got %+v", l.InForce())
	}
}
