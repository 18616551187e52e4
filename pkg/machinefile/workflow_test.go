package machinefile

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"mctl/pkg/model"
)

func TestHardwareAndSyncKeysReachTheMachine(t *testing.T) {
	dir := enterLab(t)
	write(t, "app/web1/x", "")
	write(t, "app/web2/x", "")
	lab := mustLoad(t, withImage+`machines:
  web:
    count: 2
    primary: true
    autostart: no
    halt_timeout: 10
    disk: 20
    disks: [5, {size: 100MB, serial: "${machine:name}_log"}, {size: 0.5}]
    firmware: UEFI
    cpu_model: Skylake-Server-v2
    nested: true
    sync:
      - {from: "app/${machine:name}", to: /srv//app/, exclude: .git, delete: true}
      - {from: ., to: /lab, type: virtiofs}
`)
	equal(t, lab.CheckFiles(), nil)
	equal(t, lab.Machines[0].Primary, true)
	equal(t, lab.Machines[1], Machine{
		Name: "web2", Hostname: "web2", Image: dir + "/a.img", CPUs: 1, Memory: model.GiB, BootTimeout: 5 * time.Minute, ManageHosts: true,
		HaltTimeout: 10 * time.Second, Firmware: model.UEFI, FirmwareChosen: true, CPUModel: "Skylake-Server-v2", Nested: true,
		Disk: 20 * model.GiB, Disks: []Disk{{Serial: "disk1", Size: 5 * model.GiB}, {Serial: "web2_log", Size: 100 * model.MiB}, {Serial: "disk3", Size: 512 * model.MiB}},
		Syncs: []Sync{{dir + "/app/web2", "/srv/app", Rsync, []string{".git"}, true}, {dir, "/lab", VirtioFS, nil, false}},
	})
}

func TestCloudConfigIsTheSameInlineAndInAFile(t *testing.T) {
	enterLab(t)
	const config = `{write_files: [{permissions: 0644, append: yes, content: "${env:N}"}]}`
	want := func(content string) model.Vars {
		return model.Vars{"write_files": []any{map[string]any{"permissions": "0644", "append": true, "content": content}}}
	}
	write(t, "user-data", "#cloud-config\r\n"+config)
	lab := mustLoad(t, withImage+"machines: {a: {cloud_init: "+config+"}, b: {count: 2, cloud_init: user-data}}")
	equal(t, lab.Machines[0].CloudInit, want("2"))
	equal(t, lab.Machines[1].CloudInit, want("${env:N}"))
	clear(lab.Machines[1].CloudInit["write_files"].([]any))
	equal(t, lab.Machines[2].CloudInit, want("${env:N}"))
}

func TestUserDataThatCannotBeMergedIsRefused(t *testing.T) {
	enterLab(t)
	const content = withImage + "machines: {a: {count: 1000, cloud_init: data}}"
	lab := mustLoad(t, content)
	equal(t, lab.CheckSteps(), nil)
	wantProblems(t, lab.CheckFiles(), `m.yaml:2:41: machines.a.cloud_init: "data" does not exist`)
	for data, want := range map[string]string{
		"#!/bin/sh\nls": `m.yaml:2:41: machines.a.cloud_init: "data" is a shell script`,
		"## template: jinja\n#cloud-config\na: b":   `"data" is a jinja template`,
		"#include\nmore.yaml":                       `"data" is user data of another format`,
		"#cloud-config\n- a":                        "data:2:1: expected a map",
		"#cloud-config\na: 1\na: 2":                 "data:3:1: duplicate key",
		"#cloud-config\na: !!binary YQ==":           "encoding: b64",
		"a: [" + strings.Repeat("1,", 20_000) + "]": "limit of 1,000,000 nodes",
	} {
		write(t, "data", data)
		if _, err := load(t, content); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "\n") {
			t.Errorf("got %v, want one problem with %q", err, want)
		}
	}
}

func TestShellAndFileStepsReachTheLab(t *testing.T) {
	dir := enterLab(t)
	lab := mustLoad(t, withImage+`machines: {a: }
provision:
  - shell: echo ${HOME}
  - file: {from: ., to: /srv/}
  - {serial: true, shell: {path: a.img, args: [1.10, "", a b], env: {A: yes, B: 010, _c: , D: "${env:N}"}, privileged: no}}
  - shell: {reboot: true}
  - {name: shell-3, file: {from: a.img, to: a, privileged: false}}
`)
	equal(t, lab.CheckSteps(), nil)
	var steps []string
	for _, s := range lab.Steps {
		steps = append(steps, fmt.Sprintf("%s %v %s serial=%t %s", s.Name, s.Hosts, s.Run, s.Serial, settingsOf(s)))
	}
	equal(t, steps, []string{
		"shell [a] once serial=false shell.Action{Inline:echo ${HOME} Path: Args:[] Env:map[] Privileged:true Reboot:false}",
		"file [a] once serial=false file.Action{From:" + dir + " To:/srv/ Privileged:true}",
		"shell-2 [a] once serial=true shell.Action{Inline: Path:" + dir + "/a.img Args:[1.10  a b] Env:map[A:yes B:010 D:2 _c:] Privileged:false Reboot:false}",
		"shell-4 [a] once serial=false shell.Action{Inline: Path: Args:[] Env:map[] Privileged:true Reboot:true}",
		"shell-3 [a] once serial=false file.Action{From:" + dir + "/a.img To:a Privileged:false}",
	})
}

func TestCheckStepsCoversScriptsCopiesAndSyncedFolders(t *testing.T) {
	enterLab(t)
	write(t, "apps/x", "")
	lab := mustLoad(t, withImage+`machines: {a: {sync: {from: app, to: /app}}}
provision: [shell: {path: apps}, file: {from: gone, to: a}]`)
	const want = `m.yaml:2:29: machines.a.sync.from: "app" does not exist (did you mean "apps"?)
m.yaml:3:27: provision[0].shell.path: "apps" is a folder, not a file
m.yaml:3:47: provision[1].file.from: "gone" does not exist`
	wantProblems(t, lab.CheckSteps(), want)
	wantProblems(t, lab.CheckFiles(), want)
}

func TestHooksReachTheLab(t *testing.T) {
	enterLab(t)
	lab := mustLoad(t, withImage+`machines: {a: , b: }
hooks:
  - {event: after_destroy, command: x}
  - {event: after_destroy, command: y, hosts: "*", timeout: 3, on_error: continue}
  - {event: after_up, command: z, hosts: [b, all], in: guest, name: last}
`)
	all := []string{"a", "b"}
	equal(t, lab.Hooks, []Hook{
		{Name: "after_destroy", Fingerprint: "after_destroy#cd65ea2c2ad9", Event: model.AfterDestroy, Hosts: all, Everywhere: true, Command: "x", Timeout: 5 * time.Minute},
		{Name: "after_destroy-2", Fingerprint: "after_destroy#8fbad084cb75", Event: model.AfterDestroy, Hosts: all, Command: "y", Timeout: 3 * time.Second, Continue: true},
		{Name: "last", Event: model.AfterUp, Hosts: all, Everywhere: true, Command: "z", InGuest: true, Timeout: 5 * time.Minute},
	})
}
