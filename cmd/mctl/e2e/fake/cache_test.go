//go:build rig

package fake

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"mctl/pkg/engine/libvirt/fakevirt"
)

const (
	cachedStep = `
provision:
  - {name: base, shell: {inline: "echo yes > /base"}, cache: true}
`
	laterStep       = `  - {name: app, shell: {inline: "echo yes > /app"}}` + "\n"
	laterCachedStep = `  - {name: app, shell: {inline: "echo yes > /app"}, cache: true}` + "\n"

	pruneCache = "cache prune --all"

	hostKeyFile    = "/etc/ssh/ssh_host_ed25519_key"
	authorizedFile = "/home/.ssh/authorized_keys"
)

// withCheckpoint leaves only the checkpoints of a lab, and notes the keys that its guests had.
func (l *lab) withCheckpoint() {
	l.withData()
	l.savedHostKeys, l.savedClientKeys = l.files(hostKeyFile), l.files(authorizedFile)
	l.run("destroy -f")
}

// checkpoints returns the ids of those in the store, complete or not.
func (l *lab) checkpoints() []string {
	entries, err := os.ReadDir(l.path("images/checkpoints"))
	if !os.IsNotExist(err) {
		must(l.t, err)
	}
	var ids []string
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids
}

// checkProvisioned checks that a new lab has had both steps and nothing else, and that its keys fit.
func (l *lab) checkProvisioned() {
	l.t.Helper()
	l.checkFiles("/base", both("yes"))
	l.checkFiles("/app", both("yes"))
	l.checkFiles("/data", nil)
	l.run("exec -- echo new > /data")
	l.checkRunning("new")
}

// checkRestored knows the guests of the checkpoint by their host keys.
func (l *lab) checkRestored() {
	l.t.Helper()
	if !maps.Equal(l.files(hostKeyFile), l.savedHostKeys) {
		l.t.Errorf("not every guest is the checkpoint's:\n%s", l.said)
	}
	for name, keys := range l.files(authorizedFile) {
		if strings.Contains(keys, l.savedClientKeys[name]) {
			l.t.Errorf("the checkpoint's client key still opens %s", name)
		}
	}
}

// checkNextLab replaces the lab with a new one, which may or may not be restored. A checkpoint that counts has to load.
func (l *lab) checkNextLab() {
	l.t.Helper()
	l.run("destroy -f")
	if output := l.run("up"); strings.Contains(output, "dropping checkpoint") || strings.Contains(output, "no checkpoint was saved") {
		l.t.Errorf("the next lab had trouble with the cache:\n%s", output)
	}
	l.checkProvisioned()
}

func cacheCrashes() []crash {
	const oneCached, twoCached = twoMachines + cachedStep + laterStep, twoMachines + cachedStep + laterCachedStep
	saved := func(l *lab) {
		l.checkProvisioned()
		l.run("snapshot save clean") // a copy of a disk that still ran would refuse it
		l.checkNextLab()
	}
	restored := func(l *lab) {
		l.checkRestored()
		l.checkProvisioned()
	}
	pruned := func(l *lab) {
		l.run(pruneCache)
		l.checkNothingLeft()
	}
	beforeLaterStep := func(l *lab) {
		l.withCheckpoint()
		l.write("machinefile.yaml", twoCached)
	}
	// The later checkpoint rests on the earlier one.
	withChain := func(l *lab) {
		beforeLaterStep(l)
		l.run("up")
		l.run("destroy -f")
	}
	crashes := []crash{
		{name: "up that saves", command: "up", reaches: "DomainBlockCopy", check: saved},
		{name: "up that saves, then destroy", command: "up", reaches: "DomainBlockCopy", next: "destroy -f", check: pruned},
		{name: "up that restores", prepare: (*lab).withCheckpoint, command: "up", reaches: "DomainRestore", check: restored},
		{
			name: "up that restores, then destroy", prepare: (*lab).withCheckpoint, command: "up", reaches: "DomainRestore", next: "destroy -f",
			check: func(l *lab) {
				l.checkNothingLeftBut("volume mctl-cache-")
				l.run("up")
				restored(l)
			},
		},
		{
			name: "up that restores and saves", prepare: beforeLaterStep, command: "up", reaches: "DomainBlockCopy",
			check: func(l *lab) {
				l.checkRestored()
				saved(l)
				l.checkRestored()
			},
		},
		{name: "prune", prepare: withChain, command: pruneCache, reaches: "StorageVolDelete", check: (*lab).checkNothingLeft},
		{name: "prune, then up", prepare: withChain, command: pruneCache, reaches: "StorageVolDelete", next: "up", check: (*lab).checkProvisioned},
	}
	for i := range crashes {
		crashes[i].machinefile, crashes[i].purge = oneCached, pruneCache
	}
	return crashes
}

func TestAKillAtAnyStepOfTheCacheIsMadeGood(t *testing.T) { testCrashes(t, cacheCrashes()) }

func TestTwoLabsThatMissTogetherLeaveOneCheckpoint(t *testing.T) {
	t.Parallel()
	// They forward no port, which only one could have.
	machinefile := strings.Replace(twoMachines, `, ports: ["5432:5432"]`, "", 1) + cachedStep
	first := newLab(t, fakevirt.Options{Seed: seed(t), Delay: time.Millisecond}, machinefile)
	labs := []*lab{first, first.neighbour(machinefile)}

	// Neither runs its step until all four guests are about to.
	var arrived sync.WaitGroup
	arrived.Add(4)
	all := make(chan struct{})
	go func() { arrived.Wait(); close(all) }()
	first.fake.SetGate(func(s fakevirt.Step) bool {
		if strings.HasPrefix(s.Name, "command ") && !s.Done {
			arrived.Done()
			select {
			case <-all:
			case <-time.After(time.Minute):
				t.Error("the labs did not reach their steps together")
			}
		}
		return true
	})
	var ups sync.WaitGroup
	for _, l := range labs {
		ups.Go(func() {
			if output, err := l.try("up"); err != nil || !strings.Contains(output, "cache miss") {
				t.Errorf("want a miss that succeeds: %v\n%s", err, output)
			}
		})
	}
	ups.Wait()
	first.fake.SetGate(func(fakevirt.Step) bool { return true })

	for _, l := range labs {
		if output := l.run("exec -- cat /base"); strings.Count(output, "yes") != 2 {
			t.Errorf("want the step's file in both guests:\n%s", output)
		}
		l.run("destroy -f")
	}
	ids := first.checkpoints()
	if len(ids) != 1 {
		t.Fatalf("want one checkpoint, have %q", ids)
	}
	first.checkNothingLeftBut("volume mctl-cache-" + ids[0])
	if output := first.run("up"); !strings.Contains(output, "cache hit") {
		t.Errorf("the checkpoint was not restored:\n%s", output)
	}
	first.checkFiles("/base", both("yes"))
}

// neighbour returns a lab in another folder on the same host.
func (l *lab) neighbour(machinefile string) *lab {
	other := *l
	other.folder, other.env = filepath.Join("other", l.folder), slices.Clone(l.env)
	must(l.t, os.MkdirAll(other.path(other.folder), 0o700))
	other.write("machinefile.yaml", machinefile)
	return &other
}
