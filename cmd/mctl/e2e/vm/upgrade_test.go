//go:build realvm

package vm

import (
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
)

// releases are the commits whose labs this mctl has to carry on with.
var releases = []string{"c68625b", "129bc74"}

var buildingRelease sync.Mutex

// release returns a function that runs a command line with the mctl of a commit, and returns its output.
func (l *lab) release(commit string) func(line string) string {
	buildingRelease.Lock()
	defer buildingRelease.Unlock()
	binary := filepath.Join(scratch, "bin", "mctl-"+commit)
	sh(l.t, "sh", "-ec", `[ ! -e "$3" ] || exit 0; git -C ../../../.. archive "$1" | tar -x -C "$2"; go build -C "$2" -buildvcs=false -o "$3" ./cmd/mctl`,
		"sh", commit, l.t.TempDir(), binary)
	return func(line string) string {
		return l.startProgram(l.program(binary, words(line)...)).exits(0).stdout.String()
	}
}

func TestALabOfEachReleaseCarriesOn(t *testing.T) {
	needSoak(t)
	t.Parallel()
	for _, commit := range releases {
		t.Run(commit, func(t *testing.T) {
			t.Parallel()
			checkLabCarriesOn(t, commit)
		})
	}
}

func checkLabCarriesOn(t *testing.T, commit string) {
	l := newLab(t, system, lean+`
networks: {back: {}}
machines:
  box: {networks: back}
  cloud: {image: "${env:CLOUD}", memory: 384MiB, boot_timeout: 8m, networks: back}
provision:
  - shell: echo ran >>/var/tmp/steps
`)
	old := l.release(commit)
	old("up")
	old("snapshot save first")
	const facts = "sudo cat /var/tmp/steps /etc/machine-id /etc/ssh/*.pub /sys/block/vda/size"
	before := map[string]string{"box": l.ssh("box", facts), "cloud": l.ssh("cloud", facts)}
	old("suspend box")
	added := regexp.MustCompile(`,\s*"engine_name": "[^"]*"`)
	equal(t, "the status", added.ReplaceAllString(l.run("status", "--json"), ""), added.ReplaceAllString(strings.TrimSpace(old("status --json")), ""))

	for _, line := range []string{"up", "reload", "snapshot restore first"} {
		l.run(words(line)...)
		for name, want := range before {
			equal(t, name+" after "+line, l.ssh(name, facts), want)
			equal(t, "what status notes of "+name, strings.Join(l.status()[name].Notes, ", "), "")
		}
	}
	lacks(t, l.run("status", "--json"), `"changes"`)
	l.ssh("box", "ping -c1 cloud")
}
