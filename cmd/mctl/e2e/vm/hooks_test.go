//go:build realvm

package vm

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestFifteenMachinesAreDestroyedAtOnceAndEachHookRunsOnce(t *testing.T) {
	t.Parallel()
	l := newBlankLab(t, system, `
machines:
  node: {count: 15, vars: {cert: "${machine:name}.pem"}}
hooks:
  - {event: after_destroy, hosts: node, command: ./revoke.sh}
`)
	l.write("revoke.sh", `#!/bin/sh
[ ! -e "fail-$MCTL_MACHINE" ] || { echo "the CA is down"; exit 1; }
[ ! -e "hang-$MCTL_MACHINE" ] || { echo hanging; exec sleep 600; }
echo "$MCTL_MACHINE $MCTL_VAR_CERT $MCTL_IP" >>revoked
`)
	l.startBlank()
	var want []string
	for name, m := range l.status() {
		want = append(want, fmt.Sprintf("%s %[1]s.pem %s", name, m.IP))
	}
	revoked := func() []string {
		data, _ := os.ReadFile(l.path("revoked"))
		return slices.Sorted(strings.SplitSeq(strings.TrimSpace(string(data)), "\n"))
	}

	// Two of them are no longer in the file, and keep their hook and their vars.
	l.edit("count: 15", "count: 13")
	l.write("fail-node3", "")
	l.write("hang-node14", "")
	id, _ := l.identity()
	destroy := l.start("destroy", "-f")
	destroy.awaitOutput("hanging")
	eventually(t, "the other hooks have ended", func() bool {
		return strings.Count(destroy.output(), ": done") == 13 && strings.Contains(destroy.output(), "node3: failed")
	})
	_ = destroy.Process.Kill()
	destroy.exits(-1)

	sh(t, "rm", l.path("hang-node14"))
	l.says(4, words("destroy -f"), "the CA is down", "hook after_destroy failed for node3: exit status 1", "The next `mctl destroy`")
	l.checkGone(id)
	equal(t, "revoked certificates", len(revoked()), 14)
	sh(t, "rm", l.path("fail-node3"))
	l.run("destroy", "-f")
	l.run("destroy", "-f")
	slices.Sort(want)
	equal(t, "revoked certificates", strings.Join(revoked(), "\n"), strings.Join(want, "\n"))
}

func TestALeftoverKeepsItsOwnHookAndWhatAFailedHookNeedsStays(t *testing.T) {
	t.Parallel()
	const ofWeb = "  - {event: after_destroy, hosts: web, command: echo revoking}\n"
	l := newBlankLab(t, system, `
networks: {a: {}}
machines: {db: {hostname: node.one, networks: a}, app: {}, web: {hostname: node.two, networks: a}}
hooks:
`+ofWeb+`  - {event: after_destroy, hosts: db, command: echo wiping}
  - {event: before_destroy, hosts: app, command: test -e allowed}
`)
	l.startBlank()
	l.edit(ofWeb, "")
	l.edit("app: {}, web: {hostname: node.two, networks: a}", "app: {depends_on: db}")
	lacks(t, l.says(0, words("destroy -f web"), "revoking"), "wiping")
	l.says(4, words("destroy -f"), "db was left as it is: app depends on it")
	l.write("allowed", "")
	l.says(0, words("destroy -f"), "wiping")
}

func TestAHookThatFailsHoldsItsMachineUpUnlessItMayContinue(t *testing.T) {
	t.Parallel()
	l := newBlankLab(t, system, `
machines: {web: , next: {depends_on: web}}
hooks:
  - {name: slow, event: before_boot, command: sleep 600, timeout: 1s, on_error: continue}
  - {name: gate, event: before_boot, command: test -e open}
  - {name: first, event: before_destroy, hosts: web, command: echo ran >>first}
  - {name: second, event: before_destroy, hosts: web, command: test -e allowed}
`)
	l.says(4, words("up"), "warning: hook slow failed for web: it did not end within 1s", "hook gate failed for web", "next was not started")
	equal(t, "the states", l.states(), "not_created not_created")
	l.edit("sleep 600", "exit 0")
	l.write("open", "")
	l.says(3, words("up web"), "web: creating")

	l.says(4, words("destroy -f"), "hook second failed for web", "The machine stays")
	l.write("allowed", "")
	l.says(0, words("destroy -f"), "web: destroyed")
	equal(t, "runs of the hook that had passed", l.read("first"), "ran\n")

	sh(t, "rm", l.path("allowed"))
	l.says(3, words("up web"), "web: creating")
	l.says(0, words("destroy -f --no-hooks"), "web: destroyed")
}
