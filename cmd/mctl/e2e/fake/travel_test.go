//go:build rig

package fake

import (
	"strings"
	"testing"

	"mctl/pkg/engine/libvirt/fakevirt"
)

// The locations are folders beside the lab's.
const (
	exportLab, upFromExport = "export ../export", "up --from ../export"
	upToCache, upFromCache  = "up --cache-to ../cache", "up --cache-from ../cache"
)

func (l *lab) withKey() {
	l.env = append(l.env, "MCTL_SHARE_KEY=of-no-worth-beyond-this-one-test")
}

// forgetLab leaves the host with only its images.
func (l *lab) forgetLab() {
	l.savedHostKeys, l.savedClientKeys = l.files(hostKeyFile), l.files(authorizedFile)
	l.run("destroy -f")
	l.run(pruneCache)
	l.checkNothingLeft()
}

func travelCrashes() []crash {
	withLab := func(l *lab) {
		l.withKey()
		l.withData()
	}
	withExport := func(l *lab) {
		withLab(l)
		l.run(exportLab)
		l.forgetLab()
	}
	opened := func(l *lab) {
		l.run("up")
		l.checkRestored()
		l.checkRunning("old")
	}
	restored := func(l *lab) {
		l.checkRestored()
		l.checkProvisioned()
	}
	crashes := []crash{
		{
			name: "export", prepare: withLab, command: exportLab, reaches: "StorageVolDelete",
			check: func(l *lab) {
				l.checkRunning("old")
				l.forgetLab()
				l.run(upFromExport)
				opened(l)
			},
		},
		{name: "up from an export", prepare: withExport, command: upFromExport, reaches: "DomainRestore", finished: "this folder has one", check: opened},
		{
			name: "up from an export, then destroy", prepare: withExport, command: upFromExport, reaches: "DomainRestore", next: "destroy -f",
			check: func(l *lab) { l.checkNothingLeftBut("volume mctl-cache-") },
		},
		{
			name: "up that uploads", prepare: (*lab).withKey, command: upToCache, reaches: "DomainBlockCopy",
			check: func(l *lab) {
				l.run("destroy -f")
				l.run(upToCache)
				l.forgetLab()
				l.run(upFromCache)
				restored(l)
			},
		},
		{
			name: "up that downloads", command: upFromCache, reaches: "DomainRestore", check: restored,
			prepare: func(l *lab) {
				l.withKey()
				l.run(upToCache)
				l.forgetLab()
			},
		},
	}
	for i := range crashes {
		crashes[i].machinefile, crashes[i].purge = twoMachines+cachedStep+laterStep, pruneCache
	}
	return crashes
}

func TestAKillAtAnyStepOfATransferIsMadeGood(t *testing.T) {
	crashes := travelCrashes()
	if !soaking() {
		i := seed(t) % uint64(len(crashes))
		crashes = crashes[i : i+1]
	}
	testCrashes(t, crashes)
}

func TestARestoredLabThatHasGainedADiskIsExported(t *testing.T) {
	withDisks := func(disks string) string {
		return strings.Replace(twoMachines, `CLOUD}"`, `CLOUD}", disks: `+disks, 1) + cachedStep
	}
	l := newLab(t, fakevirt.Options{}, withDisks("[1GiB]"))
	l.withKey()
	l.withCheckpoint()
	l.run("up")
	l.checkRestored()
	l.write("machinefile.yaml", withDisks("[1GiB, 2GiB]"))
	l.run("reload")
	l.run(exportLab)
	l.forgetLab()
	l.run(upFromExport)
	l.checkRestored()
}
