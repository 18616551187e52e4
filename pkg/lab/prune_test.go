package lab

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/prune"
	"mctl/pkg/state"
	"mctl/pkg/step"
)

func agreeToPrune([]prune.Orphan) (bool, error) { return true, nil }

// pruneAfter prunes, and calls meanwhile while the question stands. It returns what became of each orphan.
func (b *bench) pruneAfter(meanwhile func(), o PruneOptions) (string, error) {
	o.Agree = func([]prune.Orphan) (bool, error) { meanwhile(); return true, nil }
	orphans, err := Prune(b.Context(), b.options(), o)
	var fates []string
	for _, orphan := range orphans {
		fates = append(fates, strings.TrimSpace(map[bool]string{true: "removed", false: "kept"}[orphan.Removed]+" "+orphan.Instance+" "+orphan.Kept))
	}
	return strings.Join(fates, ", "), err
}

func (b *bench) listedLabs() []string {
	list, err := b.options().labList()
	b.ok(err)
	files, _ := filepath.Glob(string(list) + "/*")
	return files
}

func TestPruneKeepsALabThatWasMovedOutOfItsSearchAndOnlyLookedAt(t *testing.T) {
	b := upBench(t, twoMachines)
	// The search begins above the lab's old folder, so that has to lie deep.
	deep, far := b.home+"/shop", filepath.Join(t.TempDir(), ".worktrees")
	b.dir = b.home + "/a/b/shop"
	b.ok(errors.Join(os.MkdirAll(b.home+"/a/b", 0o700), os.Rename(deep, b.dir)))
	b.ok(b.halt("web"))
	b.ok(os.Rename(b.dir, far))
	b.dir = far
	b.equal(b.status(), "db running, web stopped")
	b.equal(b.said(event.Warning), "")

	// A new checkout in the old place finds the machines by their label, and must not make prune forget where they went.
	b.dir = b.home + "/a/b/shop"
	b.ok(os.Mkdir(b.dir, 0o700))
	b.edit(twoMachines)
	b.fails(Destroy(b.Context(), b.folder(), DestroyOptions{Confirm: func([]string) error { return errInjected }}), "injected")
	b.ok(os.RemoveAll(b.dir))
	b.dir = far
	b.equal(strings.Join(b.prune(), ""), "")
	b.equal(b.status(), "db running, web stopped")

	b.ok(os.RemoveAll(far))
	b.equal(strings.Join(b.prune(), ""), ": ")
	b.nothingIsLeft()
	b.equal(strings.Join(b.listedLabs(), ""), "")
}

func TestPruneKeepsALabWhoseMachinefileHasAnotherName(t *testing.T) {
	b := newBench(t, twoMachines)
	b.ok(os.Rename(b.dir+"/machinefile.yaml", b.dir+"/staging.yaml"))
	o := b.options()
	o.Machinefile = "staging.yaml"
	f, err := Load(o)
	b.ok(err)
	b.ok(errors.Join(Up(b.Context(), f, UpOptions{}), os.RemoveAll(b.dir+"/.mctl")))
	fates, err := b.pruneAfter(func() {}, PruneOptions{})
	b.ok(err)
	b.has(fates, "kept  its folder is still there")
	_, err = b.pruneAfter(func() {}, PruneOptions{Folders: []string{"."}})
	b.ok(err)
	b.nothingIsLeft()
}

func TestAPlainUpTakesALabOutOfPrunesReachOnlyOnceItIsInIt(t *testing.T) {
	b := newBench(t, twoMachines)
	expires := func() time.Time { record, _ := state.At(b.dir).Lab(); return record.Expires }
	b.ok(errors.Join(b.up(UpOptions{TTL: time.Hour}), b.up(UpOptions{})))
	if expires().IsZero() {
		t.Error("an up has cleared a --ttl that was not over")
	}
	b.ok(b.up(UpOptions{TTL: time.Nanosecond}))
	fates, err := b.pruneAfter(func() { b.ok(b.up(UpOptions{})) }, PruneOptions{})
	b.ok(err)
	b.equal(fates, "kept")
	b.has(b.said(event.Notice), "no longer removes it because its --ttl is over")
	b.equal(strings.Join(b.prune(), ""), "")

	b.instance = "killed"
	claim, err := state.At(b.dir).Instance(b.instance).ClaimForTest()
	b.ok(errors.Join(err, b.up(UpOptions{})))
	claim.Release()
	b.ok(b.up(UpOptions{}))
	b.equal(strings.Join(b.prune(), ""), "")
	b.ok(b.destroy())
	b.instance = ""
	b.ok(b.destroy())
	b.equal(strings.Join(b.listedLabs(), ""), "")
}

func TestPruneGoesOnPastAnExpiredLabThatACommandIsChanging(t *testing.T) {
	b := newBench(t, twoMachines)
	for _, b.instance = range []string{"busy", "idle"} {
		b.ok(b.up(UpOptions{TTL: time.Nanosecond}))
	}
	unlock, err := state.At(b.dir).Instance("busy").Lock(b.Context(), "mctl provision", nil)
	b.ok(err)
	defer unlock()
	fates, err := b.pruneAfter(func() {}, PruneOptions{})
	b.ok(err)
	b.has(fates, "kept busy someone is using it")
	b.has(fates, "removed idle")
}

// expire makes an instance whose time is over, and whose guest has written a file of its name to a shared folder.
func (b *bench) expire(instance string) {
	b.instance = instance
	b.ok(b.up(UpOptions{TTL: time.Nanosecond}))
	b.exec("db", "echo work >/work/"+instance)
}

func (b *bench) onHost() string {
	files, _ := filepath.Glob(b.dir + "/work/*")
	return strings.ReplaceAll(strings.Join(files, " "), b.dir+"/work/", "")
}

func TestPruneBringsAnExpiredLabsFilesHomeButNotAKilledTests(t *testing.T) {
	b := newBench(t, "machines: {db: {sync: {from: work, to: /work, type: shared}}}")
	b.ok(os.Mkdir(b.dir+"/work", 0o700))
	claim, err := state.At(b.dir).Instance("killed").ClaimForTest()
	b.ok(err)
	for _, instance := range []string{"killed", "over", "stuck"} {
		b.expire(instance)
	}
	claim.Release()
	b.exec("db", "mv ~/.ssh/authorized_keys ~/.ssh/gone")

	fates, err := b.pruneAfter(func() {}, PruneOptions{})
	if b.fails(err, "--discard"); !errors.As(err, new(*step.Error)) {
		t.Errorf("%v does not exit 4", err)
	}
	for _, want := range []string{"removed killed", "removed over", "kept stuck"} {
		b.has(fates, want)
	}
	b.equal(b.onHost(), "over")

	fates, err = b.pruneAfter(func() {}, PruneOptions{Discard: true})
	b.ok(err)
	b.equal(fates, "removed stuck")
	b.nothingIsLeft()
}
