//go:build rig

package fake

import (
	"strings"
	"testing"
	"time"

	"mctl/pkg/engine/libvirt/fakevirt"
)

const faultyQEMU = 7_002_000

const mayFreeze = `
defaults: {memory: 32MiB, boot_timeout: 1m}
machines:
  db: {image: "${env:BOX}"}
  web: {image: "${env:CLOUD}", cpus: 2, disks: [1]}
`

func (l *lab) withFrozenWeb() {
	l.withData()
	l.fake.Freeze("-web")
}

func TestTimeThatRunsOutDuringAThawLeavesTheGuestRunning(t *testing.T) {
	t.Parallel()
	const patience = 12 * time.Second
	l := newLab(t, fakevirt.Options{QEMU: faultyQEMU}, mayFreeze)
	l.withFrozenWeb()
	l.write("machinefile.yaml", strings.Replace(mayFreeze, "cpus: 2", "cpus: 2, boot_timeout: "+patience.String(), 1))
	l.fake.SetGate(func(s fakevirt.Step) bool {
		if s.Done && strings.HasPrefix(s.Name, "DomainManagedSave ") {
			time.Sleep(patience)
		}
		return true
	})
	if output := l.run("up db"); !strings.Contains(output, "going on without web") {
		t.Errorf("up says:\n%s", output)
	}
	l.checkDomains("db running", "web running")
	l.write("machinefile.yaml", mayFreeze)
	if output := l.run("up"); strings.Contains(output, "frozen") {
		t.Errorf("it was not thawed:\n%s", output)
	}
	l.checkRunning("old")
}

func TestAGuestThatHasLostAVolumeIsNotSuspended(t *testing.T) {
	t.Parallel()
	for _, volume := range []string{"web+root", "web+disk", "web+seed", "mctl-base-"} {
		t.Run(volume, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, fakevirt.Options{QEMU: faultyQEMU}, mayFreeze)
			l.withFrozenWeb()
			l.fake.Delete(volume)
			for _, line := range []string{"suspend", "up web"} {
				if output, err := l.try(line); err == nil || !strings.Contains(output, "was removed, so it could not be resumed") {
					t.Errorf("mctl %s: %v\n%s", line, err, output)
				}
				l.checkDomains("db running", "web running")
			}
		})
	}
}
