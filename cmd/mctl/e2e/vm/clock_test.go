//go:build realvm

package vm

import (
	"bufio"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// clockOffset returns how far a guest's clock is ahead of the host's, and the most by which that may
// be wrong. As NTP does, it goes by the quickest of many round trips, here to a process in the guest.
func (l *lab) clockOffset(machine string) (offset, margin time.Duration) {
	l.t.Helper()
	l.write("ssh-config", l.run("ssh-config", machine))
	echo := l.program("ssh", "-F", "ssh-config", machine, `python3 -uc 'import sys, time
for _ in sys.stdin: print(time.time_ns())'`)
	ask, _ := echo.StdinPipe()
	stdout, _ := echo.StdoutPipe()
	if err := echo.Start(); err != nil {
		l.t.Fatal(err)
	}
	defer func() { _, _ = ask.Close(), echo.Wait() }()
	answers := bufio.NewScanner(stdout)
	margin = math.MaxInt64
	for range 100 {
		sent := time.Now()
		fmt.Fprintln(ask)
		answers.Scan()
		half := time.Since(sent) / 2
		guest, err := strconv.ParseInt(answers.Text(), 10, 64)
		if err != nil {
			l.t.Fatalf("reading the clock of %s: %v", machine, err)
		}
		if half < margin {
			offset, margin = time.Unix(0, guest).Sub(sent.Add(half)), half
		}
	}
	return offset, margin
}

// The test logs how well the clocks agree. That figure means something only on idle cores, so it is not asserted.
func TestRestoredGuestsHaveTheirClocksBeforeAnythingWaits(t *testing.T) {
	eachBackend(t, nil, []backend{system}, keepingItsSubnets(func(t *testing.T, b backend) {
		// db is not ready while web's clock is wrong, and web waits for db.
		l := newLab(t, b, lean+`
machines:
  db: {ready: ["test ! -e /var/tmp/watch || test $(busybox nc web 7777 </dev/null) -gt 2020"]}
  web: {depends_on: db}
  spare:
provision:
  - name: serve
    hosts: web
    shell: setsid busybox nc -ll -p 7777 -e date +%Y </dev/null >/dev/null 2>&1 &
    cache: true
  - {name: age, shell: "touch /var/tmp/watch; date -s 2020-01-01", cache: true}
`).withOwnCache()
		agreement := func(after string) {
			var offsets, margins []time.Duration
			for _, name := range []string{"db", "web", "spare"} {
				offset, margin := l.clockOffset(name)
				offsets, margins = append(offsets, offset.Round(100*time.Microsecond)), append(margins, margin.Round(100*time.Microsecond))
				if offset.Abs() > time.Minute {
					t.Errorf("after %s the clock of %s is %s off", after, name, offset)
				}
			}
			t.Logf("after %s the clocks agree within %s (ahead of the host by %s, ± %s)", after, slices.Max(offsets)-slices.Min(offsets), offsets, slices.Max(margins))
		}
		l.says(0, words("up --warm --no-provision"), "web: cloning")
		agreement("a warm start")
		lacks(t, l.says(0, words("up --recreate -f --warm"), "saved checkpoint"), "warning")
		agreement("a save")
		lacks(t, l.says(0, words("up --recreate -f --parallel 1"), "cache hit: restoring the lab after step age"), "warning")
		agreement("a cache hit")
		l.run("exec", "--", setClockBack)
		l.run("snapshot", "save", "old")
		l.run("snapshot", "restore", "old")
		agreement("a snapshot's restore")
		l.run("exec", "--", "sudo rm /var/tmp/watch; "+setClockBack)
		l.run("suspend")
		l.run("resume")
		agreement("a resume")
	}))
}

func TestTheJumpOfARestoredClockSetsOffNoUpgrade(t *testing.T) {
	eachBackend(t, nil, []backend{system}, keepingItsSubnets(func(t *testing.T, b backend) {
		// The images have their timers masked. Without its random delay, this one fires as soon as it is due.
		l := newLab(t, b, `
machines:
  web: {image: "${env:CLOUD}", memory: 384MiB, boot_timeout: 20m}
provision:
  - {name: timers, shell: {path: timers}, cache: true}
`).withOwnCache()
		l.write("timers", `#!/bin/sh -e
cd /etc/systemd/system
rm apt-daily-upgrade.timer
mkdir apt-daily-upgrade.timer.d apt-daily-upgrade.service.d
printf '[Timer]\nRandomizedDelaySec=0\nAccuracySec=1ms\n' >apt-daily-upgrade.timer.d/now.conf
printf '[Service]\nExecStartPre=\nExecStart=\nExecStart=/bin/touch /var/tmp/upgraded\n' >apt-daily-upgrade.service.d/mark.conf
systemctl daemon-reload
date -s 2020-01-01
systemctl start apt-daily-upgrade.timer
`)
		check := func(after string) {
			facts := l.ssh("web", `sleep 2; ls /var/tmp; systemctl show --property=SubState,NextElapseUSecRealtime apt-daily-upgrade.timer`)
			if strings.Contains(facts, "upgraded") || !strings.Contains(facts, "SubState=waiting") {
				t.Errorf("after %s, the timer should wait for its next time:\n%s", after, facts)
			}
			l.checkClock("web")
		}
		l.says(0, words("up"), "saved checkpoint")
		check("a save")
		l.says(0, words("up --recreate -f"), "cache hit")
		check("a cache hit")
		l.ssh("web", setClockBack+"; sudo touch /var/lib/systemd/timers/stamp-apt-daily-upgrade.timer; sudo systemctl restart apt-daily-upgrade.timer")
		l.run("suspend")
		l.run("resume")
		check("a resume")

		// The boot finds the timer overdue. Its delay is now a fixed share of ten years, so that mctl comes first.
		l.ssh("web", `sudo sh -ec 'printf "RandomizedDelaySec=10y\nFixedRandomDelay=true\n" >>/etc/systemd/system/apt-daily-upgrade.timer.d/now.conf
systemctl enable apt-daily-upgrade.timer; touch -d 2020-01-01 /var/lib/systemd/timers/stamp-apt-daily-upgrade.timer'`)
		l.run("halt")
		l.run("snapshot", "save", "off")
		l.run("snapshot", "restore", "off")
		l.run("up")
		lacks(t, l.ssh("web", "date -r /var/lib/systemd/timers/stamp-apt-daily-upgrade.timer +%Y"), "2020")
	}))
}
