//go:build rig

package fake

import (
	"os"
	"regexp"
	"testing"

	"mctl/pkg/engine/libvirt/fakevirt"
)

const twins = `
defaults: {image: "${env:BOX}", memory: 32MiB, boot_timeout: 1m}
machines: {db: , web: }
`

func TestAShortBaseIsUploadedAgainOnceNothingRestsOnIt(t *testing.T) {
	t.Parallel()
	l := newLab(t, fakevirt.Options{}, twins)
	l.run("up db")
	l.fake.CutShort("mctl-base-")
	if output, err := l.try("up web"); err == nil || !regexp.MustCompile(`cut short.* of \S+-db rest on it`).MatchString(output) {
		t.Fatalf("up on a short base: %v\n%s", err, output)
	}
	l.run("destroy -f db")
	l.run("up web")
	l.run("up db") // it would be refused, were the base still short
	l.run("destroy -f")
	l.checkNothingLeft()
}

func TestReadingACopyOfALabChangesNothing(t *testing.T) {
	t.Parallel()
	l := newLab(t, fakevirt.Options{}, twins)
	l.run("up")
	must(t, os.Rename(l.path("lab"), l.path(".far")))
	must(t, os.CopyFS(l.path("copy"), os.DirFS(l.path(".far"))))
	in := func(folder, line string) string {
		command := l.command(line)
		command.Dir = l.path(folder)
		output, err := command.CombinedOutput()
		if err != nil {
			t.Fatalf("mctl %s: %v\n%s", line, err, output)
		}
		return string(output)
	}
	before := in("home", "global-status")
	in("copy", "status")
	if after := in("home", "global-status"); after != before {
		t.Errorf("status has changed\n%s\nto\n%s", before, after)
	}
	must(t, os.RemoveAll(l.path("copy")))
	in("home", "prune -f")
	if got := l.objects("domain"); len(got) != 2 {
		t.Errorf("the domains are %q", got)
	}
	in(".far", "destroy -f")
	l.checkDomains()
}
