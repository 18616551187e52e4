//go:build rig

package fake

import (
	"strings"
	"testing"

	"mctl/pkg/engine/libvirt/fakevirt"
)

func TestTheDebugLogFollowsAnUpAndHoldsNoSecret(t *testing.T) {
	t.Parallel()
	l := newLab(t, fakevirt.Options{}, `
defaults: {memory: 32MiB, ready: ["echo s3cret"], vars: {password: s3cret}}
machines:
  db: {image: "${env:BOX}"}
  web: {image: "${env:CLOUD}", cloud_init: {password: s3cret}}
provision:
  - shell: {inline: "true", env: {TOKEN: s3cret}, args: [s3cret]}
`)
	log := l.run("up --debug")
	for _, want := range []string{
		`msg=libvirt machine=web call="defining it" try=1`, "msg=definition machine=db xml=", `msg="SSH attempt" machine=db user=vagrant pinned=false`,
		`msg="guest script" machine=db parts=`, "hosts,identity,", `msg=host qemu=`, "using the system backend", "the management network is 192.168.",
	} {
		if !strings.Contains(log, want) {
			t.Errorf("%q is not in:\n%s", want, log)
		}
	}
	if strings.Contains(log, "s3cret") || strings.Contains(log, "PRIVATE KEY") {
		t.Errorf("a secret is in:\n%s", log)
	}
	for line, want := range map[string]bool{"up -v": true, "up": false} {
		if output := l.run(line); strings.Contains(output, "using the system backend") != want || strings.Contains(output, "DEBUG") {
			t.Errorf("mctl %s says:\n%s", line, output)
		}
	}
}
