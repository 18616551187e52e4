package lab

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mctl/pkg/event"
	"mctl/pkg/step"
	"mctl/pkg/testenv"
)

func (b *bench) play(playbook string, args ...string) error {
	return Play(b.Context(), b.folder(), PlayOptions{Playbooks: []string{playbook}, AnsibleArgs: args})
}

func TestAPlayHasTheLabsDefaultsAndIsNoStep(t *testing.T) {
	testenv.Slow(t)
	b := newBench(t, twoMachines+`
ansible: {extra_vars: {a: lab, b: lab}}
provision: [{name: play, shell: echo x > /x}]
hooks: [{event: after_provision, command: exit 1}]`)
	b.write("show.yml", `[{hosts: all, gather_facts: false, tasks: [debug: {msg: "{{ a }} {{ b }} {{ groups.all | join('+') }}"}]}]`)
	b.refused(b.play("gone.yml"), `cannot read the playbook "gone.yml": no such file`)
	b.fails(b.play("show.yml"), "no machine is running")

	b.ok(b.up(UpOptions{NoProvision: true}))
	b.ok(b.halt("web"))
	b.ok(b.play("show.yml", "-e", "b=line"))
	b.has(b.said(event.Output), `"lab line db"`)
	b.has(b.said(event.Notice), "leaving out what is not running: web")
	b.equal(strings.Join(b.record("db").Provisioned, " "), "")

	b.write("fail.yml", `[{hosts: all, gather_facts: false, tasks: [{name: stop, fail: }]}]`)
	err := b.play("fail.yml")
	b.fails(err, `a task failed on db: "stop"`)
	if !errors.As(err, new(*step.Error)) {
		t.Errorf("%v is no step's failure", err)
	}
}

func TestALocalStepRunsOnceWithTheHooksEnvironmentAndTheInventory(t *testing.T) {
	b := newBench(t, twoMachines+`
provision:
  - name: host
    local: echo "$MCTL_LAB $MCTL_MACHINES $(grep -cw ansible_host "$MCTL_INVENTORY")" | tee -a ran; test -e allowed`)
	b.fails(b.up(UpOptions{}), "step host failed: exit status 1")
	b.write("allowed", "")
	b.ok(b.up(UpOptions{}))
	b.equal(b.said(event.Output), "host  shop db web 2")
	b.ok(b.up(UpOptions{}))
	ran, err := os.ReadFile(filepath.Join(b.dir, "ran"))
	b.ok(err)
	b.equal(string(ran), "shop db web 2\nshop db web 2\n")
}

func TestALocalStepEndsTheRunOfCachedSteps(t *testing.T) {
	everything := UpOptions{Cache: CacheEverything}
	b := savedBench(t, twoMachines+`
provision: [{name: base, shell: {path: base.sh}}, {name: host, local: "true"}, {name: app, shell: {path: app.sh}}]`, everything)
	b.ok(b.up(everything))
	b.equal(b.ran(), "host app")
	b.has(b.said(event.Warning), "host is not cached: it runs on the host")
}

func TestDefaultsAndOverridesAreInTheKeyOfTheCache(t *testing.T) {
	testenv.Slow(t)
	const lab = `
machines: {node: {count: 2, overrides: {node2: {cpus: 1}}}}
ansible: {extra_vars: {a: 1}}
provision: [{name: site, ansible: {playbook: site.yml}, cache: {inputs: []}}]`
	b := newBench(t, lab)
	b.write("site.yml", `[{hosts: all, gather_facts: false}]`)
	b.ok(b.up(UpOptions{}))
	b.ok(b.destroy())
	b.equal(b.dryRun(UpOptions{}), "node1 restore, node2 restore")
	for _, edit := range []string{"cpus: ", "a: "} {
		b.edit(strings.Replace(lab, edit+"1", edit+"2", 1))
		b.equal(b.dryRun(UpOptions{}), "node1 create site, node2 create site")
	}
}
