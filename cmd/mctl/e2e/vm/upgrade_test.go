//go:build realvm

package vm

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// lastRelease is the commit whose labs this mctl has to carry on with.
const lastRelease = "c68625b"

func TestALabOfTheLastReleaseCarriesOn(t *testing.T) {
	needSoak(t)
	t.Parallel()
	released := filepath.Join(scratch, "bin", "mctl-"+lastRelease)
	sh(t, "sh", "-ec", `git -C ../../../.. archive "$1" | tar -x -C "$2"; go build -C "$2" -buildvcs=false -o "$3" ./cmd/mctl`, "sh", lastRelease, t.TempDir(), released)

	l := newLab(t, system, lean+`
networks: {back: {}}
machines:
  box: {networks: back}
  cloud: {image: "${env:CLOUD}", memory: 384MiB, boot_timeout: 8m, networks: back}
provision:
  - shell: echo ran >>/var/tmp/steps
`)
	old := func(line string) string {
		return l.startProgram(l.program(released, words(line)...)).exits(0).stdout.String()
	}
	old("up")
	old("snapshot save first")
	const facts = "sudo cat /var/tmp/steps /etc/machine-id /etc/ssh/*.pub /sys/block/vda/size"
	before := map[string]string{"box": l.ssh("box", facts), "cloud": l.ssh("cloud", facts)}
	old("suspend box")
	added := regexp.MustCompile(`,\s*"engine_name": "[^"]*"`)
	equal(t, "the status", added.ReplaceAllString(l.run("status", "--json"), ""), strings.TrimSpace(old("status --json")))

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
