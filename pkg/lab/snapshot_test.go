package lab

import (
	"fmt"
	"strings"
	"testing"

	"mctl/pkg/event"
	"mctl/pkg/testenv"
)

func (b *bench) save(name string) error {
	return SaveSnapshot(b.Context(), b.folder(), name, nil, false)
}

func (b *bench) restore(name string, targets ...string) error {
	return RestoreSnapshot(b.Context(), b.folder(), name, targets, false)
}

func (b *bench) snapshots() string {
	b.Helper()
	listed, err := Snapshots(b.Context(), b.folder(), nil)
	b.ok(err)
	var all []string
	for _, s := range listed {
		all = append(all, fmt.Sprint(s.Name, s.Machines, s.Memory))
	}
	return strings.Join(all, ", ")
}

func TestASnapshotIsOneMomentOfAllItsMachines(t *testing.T) {
	testenv.Slow(t)
	b := newBench(t, twoMachines)
	b.fails(b.save("clean"), "there is no machine to save")
	b.ok(b.up(UpOptions{}))
	b.exec("db", "echo first > /data")
	b.ok(b.save("clean"))
	var verbs []string
	for _, change := range b.changes {
		verbs = append(verbs, strings.Fields(change)[0])
	}
	b.equal(strings.Join(verbs, " "), "pause pause snapshot snapshot unpause unpause")
	b.refused(b.save("clean"), "pass -f to replace it")
	b.refused(b.save(" "), "cannot name a snapshot")
	b.refused(b.restore("claen"), `did you mean "clean"`)

	b.edit(twoMachines + twoSteps)
	b.ok(b.up(UpOptions{}))
	b.exec("db", "echo second > /data")
	b.ok(b.restore("clean"))
	b.equal(b.said(event.Phase), "restore db web; check db web")
	b.equal(b.exec("db", "cat /data"), "first")
	b.equal(b.dryRun(UpOptions{}), "db keep base, web keep base app")

	b.ok(b.halt())
	b.ok(SaveSnapshot(t.Context(), b.folder(), "clean", []string{"db"}, true))
	b.equal(b.snapshots(), "clean[web] true, clean[db] false")
	b.ok(DeleteSnapshot(t.Context(), b.folder(), "clean", []string{"web"}))
	b.refused(b.restore("clean", "all"), `web has no snapshot "clean"`)
	b.ok(b.up(UpOptions{}))
	b.ok(b.restore("clean"))
	b.has(b.said(event.Notice), "left as they are: web")
	b.equal(b.status(), "db stopped, web running")
}

func TestPushAndPopAreAStack(t *testing.T) {
	b := upBench(t, "machines: {db: {}}")
	for _, content := range []string{"first", "second"} {
		b.exec("db", "echo "+content+" > /data")
		b.ok(PushSnapshot(t.Context(), b.folder(), nil))
	}
	for _, step := range []struct {
		keep bool
		want string
	}{{true, "second"}, {false, "second"}, {false, "first"}} {
		b.exec("db", "echo spoilt > /data")
		b.ok(PopSnapshot(t.Context(), b.folder(), nil, step.keep, false))
		b.equal(b.exec("db", "cat /data"), step.want)
	}
	b.refused(PopSnapshot(t.Context(), b.folder(), nil, false, false), "there is no snapshot to pop")
}

func TestASaveThatFailsLeavesNoPartAndNoGuestPaused(t *testing.T) {
	b := upBench(t, twoMachines)
	b.failOn("snapshot web")
	b.fails(b.save("clean"), "no snapshot was saved: web: injected fault")
	b.equal(b.status()+b.snapshots(), "db running, web running")

	// What cannot be undone at once is undone by the next command.
	b.failOn("snapshot web", "unpause db")
	b.fails(b.save("clean"), "db: injected fault")
	b.equal(b.status()+b.snapshots(), "db paused, web running")
	b.failOn()
	b.ok(b.up(UpOptions{}))
	b.has(b.said(event.Notice), "undoing a snapshot that was cut off")
	b.equal(b.status()+b.snapshots(), "db running, web running")

	b.ok(Suspend(t.Context(), b.folder(), []string{"web"}))
	b.refused(b.save("clean"), "web cannot be saved: it is suspended")
}

func TestUpFinishesARestoreThatWasCutOff(t *testing.T) {
	b := upBench(t, twoMachines)
	b.ok(b.save("clean"))
	b.exec("web", "echo later > /data")
	b.fails(RestoreSnapshot(b.interruptAt("revert web"), b.folder(), "clean", nil, false), "canceled")
	b.has(b.status(), "its restore has not ended")
	b.ok(b.up(UpOptions{}))
	b.equal(b.status()+" "+b.exec("web", "cat /data"), "db running, web running ")

	b.failOn("revert web")
	b.fails(b.restore("clean"), "Run the restore again")
	b.equal(b.status(), "db paused, web running")
}

func TestASnapshotWhoseNetworkIsGoneIsRefused(t *testing.T) {
	b := upBench(t, twoMachines)
	b.ok(b.save("clean"))
	b.edit("machines: {db: {}, web: {image: ../cloud.img}}")
	b.ok(Reload(t.Context(), b.folder(), UpOptions{}, false))
	b.refused(b.restore("clean"), "web was on network lan")
}
