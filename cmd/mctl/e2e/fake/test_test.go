//go:build rig

package fake

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"mctl/pkg/engine/libvirt/fakevirt"
)

const toTest = `
defaults: {memory: 32MiB, boot_timeout: 1m}
machines:
  db: {image: "${env:BOX}", ports: ["5432"]}
  web: {image: "${env:CLOUD}", ports: ["80"]}
provision: [{shell: "echo ${lab:instance} > /instance"}]
verify: [{shell: cat /instance}]
`

func (l *lab) checkNoInstanceLeft() {
	l.t.Helper()
	l.checkNothingLeft()
	if left, _ := os.ReadDir(l.path("lab/.mctl/instances")); len(left) > 0 {
		l.t.Errorf("instances are left: %v", left)
	}
}

func TestEightTestsAtOnceFromOneFolderPassAndLeaveNothing(t *testing.T) {
	t.Parallel()
	rounds := 1
	if soaking() {
		rounds = 25
	}
	l := newLab(t, fakevirt.Options{Seed: seed(t), Delay: time.Millisecond}, toTest)
	for range rounds {
		var tests sync.WaitGroup
		for range 8 {
			tests.Go(func() {
				if output, err := l.try("test"); err != nil {
					t.Errorf("%v\n%s", err, output)
				}
			})
		}
		tests.Wait()
		l.checkNoInstanceLeft()
	}
}

func TestASignalledTestLeavesNothingAndAKilledOneGoesWithTheNextCommand(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ signal, end, next string }{{"TERM", "exit status 130", ""}, {"KILL", "killed", "test"}, {"KILL", "killed", "prune -f"}} {
		l := newLab(t, fakevirt.Options{}, toTest)
		// Twice, as timeout(1) does.
		l.write("signal.sh", "kill -$1 $PPID; kill -$1 $PPID; while kill -0 $PPID; do sleep 0.1; done")
		if output, err := l.try("test -- sh signal.sh " + c.signal); err == nil || !strings.Contains(err.Error(), c.end) {
			t.Fatalf("got %v, want %s\n%s", err, c.end, output)
		}
		if c.next != "" {
			l.checkDomains("db running", "web running")
			l.run(c.next)
		}
		l.checkNoInstanceLeft()
	}
}

func TestATaskThatChangesAgainFailsAnIdempotentTestByName(t *testing.T) {
	t.Parallel()
	l := newLab(t, fakevirt.Options{}, strings.Replace(toTest, `shell: "echo ${lab:instance} > /instance"`, "ansible: {playbook: site.yml}", 1))
	l.write("site.yml", `[{hosts: all, gather_facts: false, tasks: [{name: restless, raw: "true"}, {name: calm, raw: "true", changed_when: false}]}]`)
	output, err := l.try("test --idempotent --junit out/report.xml")
	report, _ := os.ReadFile(l.path("lab/out/report.xml"))
	failure := regexp.MustCompile(`name="idempotent ansible".*\s*<failure message="([^"]*)"`).FindSubmatch(report)
	if fmt.Sprint(err) != "exit status 4" || failure == nil || !bytes.Contains(failure[1], []byte("restless")) || bytes.Contains(failure[1], []byte("calm")) {
		t.Errorf("got %v\n%s\n%s", err, output, report)
	}
	l.checkNoInstanceLeft()
}
