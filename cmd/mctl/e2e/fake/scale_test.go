//go:build rig

package fake

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"mctl/pkg/engine/libvirt/fakevirt"
)

// Half of the machines are cloud images that depend on all the boxes, and each
// lists the others in its /etc/hosts. The play reads the whole inventory and visits
// nobody, since Ansible's own cost is not at issue.
const manyMachines = `
defaults: {memory: 32MiB, networks: [inner]}
networks: {inner: {}}
machines:
  box: {count: %[1]d, image: "${env:BOX}"}
  cloud: {count: %[2]d, image: "${env:CLOUD}", depends_on: box}
provision:
  - shell: {inline: "echo yes > /provisioned"}
  - ansible: {playbook: site.yml}
`

const headCount = `[{hosts: localhost, gather_facts: false, tasks: [{debug: {msg: "{{ groups.all | length }} in the inventory"}}]}]`

// descriptors is too few to have one for each machine, even in the quick run.
const descriptors = 160

// A measure is what one command took.
type measure struct {
	cost
	calls int64
}

func TestCostGrowsInStepWithTheMachines(t *testing.T) {
	sizes := []int{40, 160}
	if soaking() {
		sizes = []int{125, 250, 500, 1000}
	} else {
		t.Parallel()
	}
	commands := []string{"up --parallel=16 --overcommit", "status", "exec -- true", "snapshot save clean", "halt", "destroy -f"}
	var smallest []measure
	for _, n := range sizes {
		measures := measureLab(t, n, commands)
		if smallest == nil {
			smallest = measures
		}
		for i, m := range measures {
			growth := map[string]float64{
				"calls":       float64(m.calls) / float64(smallest[i].calls),
				"peak memory": float64(m.Peak) / float64(smallest[i].Peak),
			}
			for what, times := range growth {
				if times > 1.25*float64(n)/float64(sizes[0]) {
					t.Errorf("%s: %d machines take %.1f times the %s of %d", commands[i], n, times, what, sizes[0])
				}
			}
			if m.Peak > 200<<20 && !racing() {
				t.Errorf("%s: %d machines take %d MiB", commands[i], n, m.Peak>>20)
			}
		}
	}
}

func measureLab(t *testing.T, n int, commands []string) (measures []measure) {
	l := newLab(t, fakevirt.Options{Seed: seed(t)}, fmt.Sprintf(manyMachines, n/2, n-n/2))
	l.write("site.yml", headCount)
	l.observe()
	l.mctl = append([]string{"prlimit", fmt.Sprint("--nofile=", descriptors)}, l.mctl...)
	for i, command := range commands {
		started, calls := time.Now(), l.fake.Calls()
		output := l.run(command)
		m := measure{l.cost(), l.fake.Calls() - calls}
		measures = append(measures, m)
		t.Logf("%4d machines, %-8s %6.2f s, %6.2f s of CPU, %5d calls, %3d MiB at most, %4d MiB allocated",
			n, strings.Fields(command)[0]+":", time.Since(started).Seconds(), m.CPU.Seconds(), m.calls, m.Peak>>20, m.Allocated>>20)
		if i > 0 {
			continue
		}
		if want := fmt.Sprint(n, " in the inventory"); !strings.Contains(output, want) {
			t.Errorf("Ansible did not count %s", want)
		}
		if provisioned, known := len(l.files("/provisioned")), strings.Count(l.files("/etc/hosts")["box1"], "\n")+1; provisioned != n || known != n {
			t.Errorf("of %d machines, %d are provisioned, and box1 knows %d", n, provisioned, known)
		}
	}
	l.checkNothingLeft()
	return measures
}
