//go:build realincus

package incus

import (
	"encoding/json"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// leaderAndOthers returns the member that leads the database, and has the remote talk to the first of the others.
func leaderAndOthers(t *testing.T) (leader string, others []string) {
	var members []struct {
		Name  string `json:"server_name"`
		Roles []string
	}
	if err := json.Unmarshal([]byte(incus(t, "query", "/1.0/cluster/members?recursion=1")), &members); err != nil {
		t.Fatal(err)
	}
	for _, m := range members {
		if slices.Contains(m.Roles, "database-leader") {
			leader = m.Name
		} else {
			others = append(others, m.Name)
		}
	}
	incus(t, "remote", "set-url", "rig", "https://192.0.2."+others[0][1:]+":8443")
	return leader, others
}

// powerCut kills members. They come back with the function that it returns, or when the test ends.
func powerCut(t *testing.T, members ...string) (bringBack func()) {
	for _, m := range members {
		sh(t, "member", "kill", m)
	}
	bringBack = func() {
		if len(members) == 0 {
			return
		}
		// None is ready before there is a quorum, so they start together.
		sh(t, "sh", append([]string{"-c", `for m; do member start $m & done; wait`, "sh"}, members...)...)
		members = nil
		eventually(t, "all members are online", func() bool {
			list, _ := exec.Command("incus", "cluster", "list").Output()
			return strings.Count(string(list), "ONLINE") == 3
		})
	}
	t.Cleanup(bringBack)
	return bringBack
}

// onEachMember has machines that are named after their members. Each waits for a file, so that a fault finds it booting.
const onEachMember = containers + `
  ready: ["test -e /tmp/go"]
machines: {on-m1: {host: m1}, on-m2: {host: m2}, on-m3: {host: m3}}
`

func (l *lab) letGo(members ...string) {
	for name, m := range l.status() {
		if slices.Contains(members, strings.TrimPrefix(name, "on-")) {
			sh(l.t, "member", "run", m.Host, "env", "-u", "INCUS_SOCKET", "incus", "exec", m.EngineName, "--", "touch", "/tmp/go")
		}
	}
}

func TestAMemberThatDiesFailsOnlyItsMachines(t *testing.T) {
	soakOnly(t)
	for _, role := range []string{"follower", "leader", "the remote's own"} {
		t.Run(role, func(t *testing.T) {
			choose := func() (dies string, live []string) {
				leader, others := leaderAndOthers(t)
				switch role {
				case "leader":
					return leader, others
				case "the remote's own":
					return others[0], []string{leader, others[1]}
				}
				return others[1], []string{leader, others[0]}
			}
			dies, live := choose()
			l := newLab(t, onEachMember)
			up := l.start("up")
			eventually(t, "all run their ready commands", func() bool { return strings.Count(up.output(), "running its ready commands") >= 3 })
			bringBack, died := powerCut(t, dies), time.Now()
			l.letGo(live...)
			output := up.exits(3)
			t.Logf("up ended %s after the member's death", time.Since(died).Round(time.Second))
			contains(t, output, "on-"+dies+" did not become ready", "member "+dies+" is offline", "2 of 3 machines ready")
			equal(t, "its state", l.status()["on-"+dies].State, "unreachable")
			equal(t, "another", l.in("on-"+live[0], "hostname"), "on-"+live[0])
			bringBack()
			l.edit(`ready: ["test -e /tmp/go"]`, "")
			l.ok("up")

			// The hook holds the command up until the member is dead.
			dies, live = choose()
			l.edit("machines:", "hooks: [{event: before_destroy, command: 'touch begun; until test -e dead; do sleep 0.1; done'}]\nmachines:")
			destroy := l.start("destroy", "-f")
			eventually(t, "the destroy has begun", func() bool { return exec.Command("test", "-e", l.dir+"/begun").Run() == nil })
			bringBack, died = powerCut(t, dies), time.Now()
			l.write("dead", "")
			output = destroy.exits(1)
			t.Logf("destroy ended %s after the member's death", time.Since(died).Round(time.Second))
			contains(t, output, "on-"+dies+": ", "member "+dies+" is offline")
			status := l.status()
			equal(t, "the others", status["on-"+live[0]].State+" "+status["on-"+live[1]].State, "not_created not_created")
			contains(t, newLab(t, containers+"machines: {web: {}}").fails(1, "up"), "Incus needs every member")
			bringBack()
		})
	}
}

func TestALostQuorumIsReported(t *testing.T) {
	soakOnly(t)
	leader, others := leaderAndOthers(t)
	l := newLab(t, containers+"machines: {web: {}}")
	l.ok("up")
	bringBack, lost := powerCut(t, leader, others[1]), time.Now()
	contains(t, l.fails(1, "destroy", "-f"), "lost its quorum")
	t.Logf("destroy ended after %s", time.Since(lost).Round(time.Second))
	bringBack()
}

// A call's line is in the debug log as soon as Incus has accepted it, so the kill often leaves an operation running.
func TestACommandThatIsKilledAfterAnyChangeCanBeRunAgain(t *testing.T) {
	soakOnly(t)
	changes := regexp.MustCompile(`call="(POST|PUT|DELETE) `)
	l := newLab(t, containers+"machines: {web: {host: m2}}")
	// kill reports whether the command was still running after that many changes.
	kill := func(after int, args ...string) bool {
		p := l.start(append(args, "--debug")...)
		ended := make(chan error, 1)
		go func() { ended <- p.Wait() }()
		for len(changes.FindAllString(p.output(), -1)) < after {
			select {
			case err := <-ended:
				if err != nil {
					t.Fatalf("%s: %v\n%s", args, err, p.output())
				}
				return false
			case <-time.After(time.Millisecond):
			}
		}
		_ = p.Process.Kill()
		<-ended
		return true
	}
	for step, more := 1, true; more; step++ {
		more = kill(step, "up")
		l.ok("up")
		equal(t, "hostname", l.in("web", "hostname"), "web")
		more = kill(step, "destroy", "-f") || more
		l.ok("destroy", "-f")
		if left := objects(t); len(left) > 0 {
			t.Fatalf("after a kill at change %d, Incus still has %s", step, left)
		}
		t.Logf("killed after change %d", step)
	}
}

func TestAStartThatIncusFailsIsReportedWithItsReason(t *testing.T) {
	soakOnly(t)
	l := newLab(t, containers+"machines: {web: {}}")
	l.ok("up")
	l.ok("halt")
	incus(t, "config", "device", "add", l.status()["web"].EngineName, "gone", "unix-char", "source=/dev/nothing")
	contains(t, l.fails(3, "up"), "web did not become ready: Incus: ", `"gone"`)
}
