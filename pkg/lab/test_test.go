package lab

import (
	"context"
	"encoding/xml"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/fault"
	"mctl/pkg/state"
	"mctl/pkg/step"
	"mctl/pkg/testenv"
)

const verified = twoMachines + `
provision: [{shell: "echo ${lab:instance} > /instance"}]
verify: [{name: there, shell: cat /instance}, {name: more, shell: "true"}]
`

// test runs one, and returns its parts with a mark on each that failed.
func (b *bench) test(ctx context.Context, t TestOptions) (string, error) {
	b.events, b.changes, t.JUnit = nil, nil, b.home+"/junit.xml"
	_, failure := Test(ctx, b.options(), t)
	var report struct {
		Cases []struct {
			Name    string  `xml:"name,attr"`
			Failure *string `xml:"failure"`
			Skipped *string `xml:"skipped"`
		} `xml:"testsuite>testcase"`
	}
	text, err := os.ReadFile(t.JUnit)
	b.ok(errors.Join(err, xml.Unmarshal(text, &report)))
	var parts []string
	for _, c := range report.Cases {
		if c.Failure != nil {
			c.Name += "!"
		} else if c.Skipped != nil {
			c.Name += "?"
		}
		parts = append(parts, c.Name)
	}
	return strings.Join(parts, " "), failure
}

func (b *bench) noInstanceIsLeft() {
	b.Helper()
	b.nothingIsLeft()
	if left, _ := filepath.Glob(b.dir + "/.mctl/instances/*"); len(left) > 0 {
		b.Errorf("left: %v", left)
	}
}

func (b *bench) prune() (removed []string) {
	b.Helper()
	orphans, err := Prune(b.Context(), b.options(), PruneOptions{Agree: agreeToPrune})
	b.ok(err)
	for _, o := range orphans {
		if o.Removed {
			removed = append(removed, o.Instance+": "+o.Expired)
		}
	}
	return removed
}

func TestInstancesOfOneFolderAreLabsOfTheirOwn(t *testing.T) {
	b := upBench(t, verified)
	b.instance = "ci"
	b.equal(b.status(), "db not_created, web not_created")
	b.has(b.said(event.Notice), "other instances, which --instance reaches: default")
	b.ok(b.up(UpOptions{}))
	b.equal(b.exec("db", "cat /instance"), "ci")
	all, err := GlobalStatus(b.Context(), b.options())
	b.ok(err)
	b.equal(all[0].Instance+","+all[3].Instance, ",ci")
	b.equal(strings.Join(b.prune(), ""), "")

	// Both move with their folder, and a copy of it has neither.
	moved, copied := b.dir+"-moved", b.dir+"-copy"
	b.ok(errors.Join(os.Rename(b.dir, moved), os.CopyFS(copied, os.DirFS(moved))))
	b.dir = moved
	b.ok(b.halt("web"))
	b.dir = copied
	b.equal(b.status(), "db not_created, web not_created")
	b.dir = moved
	b.ok(b.destroy())
	b.instance = ""
	b.equal(b.exec("web", "cat /instance"), "default")
	b.ok(b.destroy())
	b.nothingIsLeft()
}

func TestPruneRemovesALabWhoseTimeIsOverAndAnInstanceWithoutRecords(t *testing.T) {
	b := newBench(t, twoMachines)
	for instance, ttl := range map[string]time.Duration{"": time.Hour, "over": time.Nanosecond, "cleaned": 0} {
		b.instance = instance
		b.ok(b.up(UpOptions{TTL: ttl}))
	}
	b.ok(os.RemoveAll(b.dir + "/.mctl/instances/cleaned"))
	removed := strings.Join(b.prune(), ", ")
	b.has(removed, "over: its --ttl is over")
	b.has(removed, "cleaned: ")
	b.instance = ""
	b.equal(b.status(), "db running, web running")
	b.equal(strings.SplitAfter(b.said(event.Notice), "after")[0], "`mctl prune` may remove this lab after")
	b.ok(b.destroy())
	b.nothingIsLeft()
}

func TestATestVerifiesALabOfItsOwnAndDestroysIt(t *testing.T) {
	b := upBench(t, verified)
	parts, err := b.test(b.Context(), TestOptions{Command: []string{"sh", "-c", `echo $MCTL_INSTANCE; grep -c ansible_host: $MCTL_INVENTORY; grep -c ^Host $MCTL_SSH_CONFIG`}})
	b.ok(err)
	b.equal(parts, "up there more command destroy")
	b.has(b.said(event.Output), "there  test-")
	b.has(b.said(event.Output), "command  2; command  2")
	b.equal(b.exec("db", "cat /instance"), "default")
	b.ok(b.destroy())
	b.noInstanceIsLeft()
}

func TestATestStartsTheMachinesThatOnlyAVerifyStepNeeds(t *testing.T) {
	b := newBench(t, "machines: {web: , client: {autostart: false}, spare: {autostart: false}}\nverify: [{shell: 'true'}, {name: calls, hosts: client, shell: cat /nothing}]")
	_, err := b.test(b.Context(), TestOptions{})
	b.fails(err, "step calls failed")
	if started := b.did("start"); !strings.Contains(started, "client") || strings.Contains(started, "spare") {
		t.Errorf("it did: %s", started)
	}
}

func TestAFailedTestLeavesEvidenceAndNoLab(t *testing.T) {
	testenv.Slow(t)
	b := newBench(t, strings.Replace(verified, "cat /instance", "cat /nothing", 1))
	parts, err := b.test(b.Context(), TestOptions{Command: []string{"true"}, Artifacts: b.dir + "/out"})
	b.equal(parts, "up there! more? command? destroy")
	b.fails(err, "The evidence is in "+b.dir+"/out")
	if !errors.As(err, new(*step.Error)) {
		t.Errorf("%v is no failure of a step", err)
	}
	for file, want := range map[string]string{"machines/web/console.log": "web login:", "run/provision.log": "No such file", "run/timings.json": "there", "run/inventory.yaml": "ansible_host"} {
		content, err := os.ReadFile(b.dir + "/out/" + file)
		b.ok(err)
		b.has(string(content), want)
	}
	b.noInstanceIsLeft()

	b.edit(verified)
	parts, err = b.test(b.Context(), TestOptions{Command: []string{"sh", "-c", "echo why >&2; false"}, Artifacts: b.dir + "/out"})
	b.fails(err, "step command failed: exit status 1")
	output, _ := os.ReadFile(b.dir + "/out/run/command.log")
	b.equal(string(output), "why\n")
	if log, _ := os.ReadFile(b.dir + "/out/run/provision.log"); strings.Contains(string(log), "/nothing") {
		t.Error("the evidence of two tests is mixed")
	}
	b.equal(parts, "up there more command! destroy")
	_, err = b.test(b.Context(), TestOptions{Command: []string{"./missing"}})
	b.refused(err, "the command cannot be run")
	b.noInstanceIsLeft()
}

func TestAnInterruptedTestDestroysItsLabAndAKeptOneStays(t *testing.T) {
	testenv.Slow(t)
	b := newBench(t, verified)
	parts, err := b.test(b.interruptAt("start web"), TestOptions{Artifacts: b.dir + "/out"})
	b.fails(err, "interrupted; the test has left no lab")
	_, err = os.Stat(b.dir + "/out/machines/db/console.log")
	b.ok(err)
	b.equal(parts, "up! there? more? destroy")
	b.noInstanceIsLeft()

	b.failOn()
	b.instance = "kept"
	_, err = b.test(b.Context(), TestOptions{Keep: true})
	b.ok(err)
	b.has(b.said(event.Notice), "`mctl --instance kept ssh MACHINE` gets in")
	_, err = b.test(b.Context(), TestOptions{})
	b.refused(err, "instance kept has a lab already")
	b.equal(strings.Join(b.prune(), ""), "")
	b.equal(b.exec("web", "cat /instance"), "kept")
}

func TestTheLabOfAKilledTestGoesWithTheNextTestOrPrune(t *testing.T) {
	testenv.Slow(t)
	b := newBench(t, verified)
	leave := func(name string) state.Claim {
		b.instance = name
		defer func() { b.instance = "" }()
		claim, err := state.At(b.dir).Instance(name).ClaimForTest()
		b.ok(errors.Join(err, b.up(UpOptions{})))
		return claim
	}
	living := leave("living")
	leave("killed").Release()
	_, err := b.test(b.Context(), TestOptions{})
	b.ok(err)
	b.equal(b.said(event.Notice), "removing instance killed, whose test was killed")
	b.equal(strings.Join(b.prune(), ""), "")
	living.Release()
	b.equal(strings.Join(b.prune(), ""), "living: its test was killed")
	b.noInstanceIsLeft()
}

func TestFaultsTakeNoLockAreShownAndEnd(t *testing.T) {
	b := upBench(t, twoMachines)
	unlock, err := state.At(b.dir).Lock(b.Context(), "a play", nil)
	b.ok(err)
	add := func(kind fault.Kind, machines, others string) error {
		_, err := AddFault(b.Context(), b.folder(), fault.Fault{Kind: kind, Machines: strings.Fields(machines), Others: strings.Fields(others)})
		return err
	}
	b.ok(add(fault.Partition, "db", "all"))
	b.equal(b.did(), "faults [partition db from web]")
	b.refused(add(fault.Partition, "db", "db"), "the same machines")
	b.ok(errors.Join(add(fault.Pause, "db", ""), add(fault.Crash, "web", "")))
	b.equal(b.status(), "db paused, web stopped")
	b.equal(b.said(event.Notice), "fault: partition db from web; fault: pause db; fault: crash web")
	unlock()

	// An up ends the pause, and sets the partition again for the machines that it starts.
	b.ok(b.up(UpOptions{Targets: []string{"db"}}))
	b.equal(b.did("faults"), "faults [partition db from web]")
	cleared, err := ClearFaults(b.Context(), b.folder(), fault.Choice{})
	b.ok(err)
	b.equal(cleared[0].String()+", "+cleared[1].String()+": "+b.did("faults", "start"), "partition db from web, crash web: faults [], start web")
	b.equal(b.status()+b.said(event.Notice), "db running, web running")

	// A fault that could not be made is not listed.
	b.failOn("faults [isolate db]")
	b.fails(add(fault.Isolate, "db", ""), "injected fault")
	b.failOn()
	b.ok(b.halt("web"))
	b.fails(add(fault.Crash, "web", ""), "web is")
	b.equal(b.status()+b.said(event.Notice), "db running, web stopped")

	b.ok(errors.Join(add(fault.Isolate, "db", ""), b.destroy(), b.up(UpOptions{})))
	b.equal(b.did("faults"), "")
}

func TestATestBringsItsSharedFilesHomeAndAKilledOnesStayOut(t *testing.T) {
	b := newBench(t, "machines: {web: {sync: {from: work, to: /work, type: shared}}}\nverify: [{shell: cp /work/in /work/out}]")
	b.write("work/in", "from the host")
	b.instance = "killed"
	claim, err := state.At(b.dir).Instance(b.instance).ClaimForTest()
	b.ok(errors.Join(err, b.up(UpOptions{})))
	b.engine.Write("web", "/work/stale", "of the last job")
	claim.Release()

	b.instance = ""
	_, err = b.test(b.Context(), TestOptions{})
	b.ok(err)
	files, _ := filepath.Glob(b.dir + "/work/*")
	b.equal(strings.ReplaceAll(strings.Join(files, " "), b.dir, ""), "/work/in /work/out")
	b.noInstanceIsLeft()
}
