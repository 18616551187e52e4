//go:build realvm

package vm

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

const filesLab = `
defaults:
  image: ${env:LEAN}
  memory: 256MiB
  boot_timeout: 3m
machines:
  web:
    count: 2
    sync: [{from: app, to: "/srv/Réseaux (lab) & 100% it's", exclude: [build/], delete: true}]
provision:
  - {name: motd, file: {from: motd, to: /etc/new/}}
  - name: own
    hosts: web1
    shell: {path: own.sh, args: ["a  b", $HOME], env: {TOKEN: "it's $mine"}}
  - name: roll
    serial: true
    shell: {inline: 'echo "roll $(id -un) ${TOKEN-unset} $(cat /srv/*/version /etc/new/motd)"', privileged: false}
  - name: flaky
    shell: 'echo flaky; [ $MCTL_MACHINE = web1 ] || [ -e /tried ] || { touch /tried; exit 9; }'
  - {name: each-time, run: always, shell: echo always}
  - name: restart
    hosts: web2
    run: never
    shell: {inline: touch /run/old-boot, reboot: true}
`

func TestScriptsAndFilesReachTheirOwnGuests(t *testing.T) {
	eachBackend(t, []backend{system}, anyOf(remote, unprivileged, rootless), func(t *testing.T, b backend) {
		l := newLabIn(t, b, "Réseaux (lab) & 100% it's", filesLab)
		l.write("motd", "hello")
		l.write("own.sh", "\ufeff#!/bin/sh\r\necho \"$(id -un)|$1|$2|$TOKEN\"\r\n")
		l.write("app/version", "v1")
		l.write("app/.mctl/key", "secret")
		// Each part builds on the guests that the one before has left.
		l.part("steps", showSteps)
		l.part("exec and cp", showExecAndCopy)
		l.part("sync", showSync)
	})
}

func showSteps(t *testing.T, l *lab) {
	first := l.start("up").exits(4)
	contains(t, first.stdout.String(),
		"web1: root|a  b|$HOME|it's $mine\nweb1: roll vagrant unset v1hello\nweb2: roll vagrant unset v1hello\n",
		"web1: flaky\n", "web2: flaky\n")
	contains(t, first.stderr.String(), "step flaky failed: web2: exit status 9")
	lacks(t, first.stdout.String(), "always")

	second := l.run("up")
	contains(t, second, "web2: flaky\n", "web1: always", "web2: always")
	lacks(t, second, "web1: flaky", "roll")

	third := l.says(0, words("up --provision-with restart"), "web2: rebooting")
	lacks(t, third, "always")
	contains(t, l.run("up"), "web1: always", "web2: always")
}

func showExecAndCopy(t *testing.T, l *lab) {
	type result struct {
		Machine               string
		Status                int
		Stdout, Stderr, Error string
	}
	var got struct{ Results [2]result }
	out := l.start("exec", "--json", "--", `ls /tmp /run | grep -e ^mctl- -e old-boot; echo $MCTL_MACHINE; id -un >&2; [ -e /tried ]`).exits(1)
	if err := json.Unmarshal([]byte(out.stdout.String()), &got); err != nil {
		t.Fatal(err)
	}
	equal(t, "results", got.Results, [2]result{{"web1", 1, "web1\n", "vagrant\n", ""}, {"web2", 0, "web2\n", "vagrant\n", ""}})

	l.write("a:b/tool", "copied")
	l.says(1, words("cp ./a:b web1:/root/"), "Permission denied", "--sudo")
	l.run("cp", "--sudo", "./a:b", "web:/root/")
	equal(t, "the copy", l.run("exec", "web2", "--sudo", "--", "stat", "-c", "%U  $a %a", "/root/a:b/tool"), "web2: root  $a 755")
	l.run("cp", "--sudo", "web[1:2]:/root/a:b", "web:/etc/hostname", "got")
	equal(t, "the downloads", l.read("got/web1/a:b/tool")+l.read("got/web1/hostname")+l.read("got/web2/hostname"), "copiedweb1\nweb2\n")

	sleeper := l.start("exec", "web1", "--sudo", "--", "echo asleep; sleep 600")
	sleeper.awaitOutput("web1: asleep")
	interruptFilesCommand(t, sleeper)
	eventually(t, "the command has ended in the guest", func() bool { return l.ssh("web1", "pgrep -x sleep; true") == "" })
}

func showSync(t *testing.T, l *lab) {
	const list = `cd /srv/* && stat -c %U . && find . -type f | sort`
	l.ssh("web1", "cd /srv/* && mkdir build && touch build/made stray")
	l.run("sync", "web1")
	equal(t, "the synced folder", l.ssh("web1", list), "vagrant\n./build/made\n./version")

	t.Log("a step gives a folder to another user")
	l.write("app/storage/seed", "one")
	l.run("sync", "web1")
	l.ssh("web1", "cd /srv/* && sudo chown -R nobody storage && sudo chmod 700 storage")
	l.write("app/storage/seed", "two")
	l.write("app/storage/new", "three")
	l.run("sync", "web1")
	equal(t, "its files", l.ssh("web1", "cd /srv/*/storage && stat -c %U . * && cat seed new"), "nobody\nnobody\nnobody\ntwothree")

	watch := l.start("sync", "web2", "--watch")
	watch.awaitOutput("web2: synced")
	l.write("app/new/deep/file", "watched")
	eventually(t, "the change is synced", func() bool {
		return strings.Count(watch.output(), "web2: synced") > 1 && l.ssh("web2", "cat /srv/*/new/deep/file; true") == "watched"
	})
	interruptFilesCommand(t, watch)
}

func interruptFilesCommand(t *testing.T, p *process) {
	t.Helper()
	if err := p.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	p.exits(130)
}
