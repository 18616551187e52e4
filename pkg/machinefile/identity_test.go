package machinefile

import (
	"fmt"
	"strings"
	"testing"

	"mctl/pkg/model"
)

// keysOf returns what the machine a remembers each of the steps by.
func keysOf(t *testing.T, steps ...string) (keys []string) {
	lab := mustLoad(t, withImage+"machines: {a: , b: }\nprovision: ["+strings.Join(steps, ", ")+"]")
	for _, step := range lab.Steps {
		keys = append(keys, step.Key("a"))
	}
	return keys
}

func TestUnnamedStepsThatDoDifferentThingsNeverStandInForEachOther(t *testing.T) {
	enterLab(t)
	for _, pair := range [][2]string{
		{"{shell: {path: install.sh, args: [redis]}}", "{shell: {path: install.sh, args: [nginx]}}"},
		{"{shell: {path: install.sh, args: [a, b]}}", "{shell: {path: install.sh, args: [a b]}}"},
		{"{shell: {path: install.sh, env: {P: redis}}}", "{shell: {path: install.sh, env: {P: nginx}}}"},
		{"{shell: {path: db/install.sh}}", "{shell: {path: web/install.sh}}"},
		{"{shell: {inline: id, privileged: false}}", "{shell: id}"},
		{"{shell: id, hosts: b}", "{shell: whoami}"},
		{"{ansible: {playbook: db/site.yml}}", "{ansible: {playbook: web/site.yml}}"},
		{"{ansible: {playbook: site.yml, tags: db}}", "{ansible: {playbook: site.yml, tags: web}}"},
		{"{ansible: {playbook: site.yml, extra_vars: {v: 1}}}", "{ansible: {playbook: site.yml, extra_vars: {v: 2}}}"},
		{"{file: {from: db/conf, to: /etc/}}", "{file: {from: web/conf, to: /etc/}}"},
	} {
		passed, now := keysOf(t, pair[1])[0], keysOf(t, pair[0], pair[1])
		if now[0] == passed || now[1] != passed {
			t.Errorf("%s was known as %s; below %s they are %q", pair[1], passed, pair[0], now)
		}
	}
}

func TestAStepKeepsItsKeyWhereverItAndItsLabAreMoved(t *testing.T) {
	inNewFolder := func() []string {
		dir := enterLab(t)
		write(t, "../common/a.sh", "")
		return []string{"{shell: {path: ../common/a.sh, args: ['" + dir + "/x']}}", "{shell: old}", "{shell: old}", "{ansible: {playbook: site.yml}}"}
	}
	was := keysOf(t, inNewFolder()...)
	equal(t, was[2], was[1]+"-2")
	equal(t, keysOf(t, append([]string{"{shell: old, hosts: b}"}, inNewFolder()...)...)[1:], was)
	equal(t, keysOf(t, "{name: n, shell: one}"), []string{"n"})
}

func TestAnUnnamedHookKeepsItsKeyWhenAnotherIsAdded(t *testing.T) {
	enterLab(t)
	const lab = withImage + "machines: {a: }\nhooks: [%s{event: after_up, command: old}]"
	was, now := mustLoad(t, fmt.Sprintf(lab, "")), mustLoad(t, fmt.Sprintf(lab, "{event: after_up, command: new}, "))
	equal(t, now.Hooks[1].Key(), was.Hooks[0].Key())
	equal(t, now.Hooks[0].Key() == was.Hooks[0].Key(), false)
}

func TestValuesKeepTheirBytesAndNamesTheirMeaning(t *testing.T) {
	enterLab(t)
	const text = "pa\u0301ss\u212b"
	lab := mustLoad(t, withImage+strings.ReplaceAll("machines: {a: {vars: {v: T}}}\nprovision: [{name: e\u0301, shell: {inline: T, args: [T], env: {P: T}}}]", "T", text))
	equal(t, lab.Machines[0].Vars, model.Vars{"v": text})
	equal(t, settingsOf(lab.Steps[0]), fmt.Sprintf("shell.Action{Inline:%s Path: Args:[%[1]s] Env:map[P:%[1]s] Privileged:true Reboot:false}", text))
	equal(t, lab.Steps[0].Name, "\u00e9")
}

func TestTheNumberOfStepsHasALimit(t *testing.T) {
	enterLab(t)
	lab := withImage + "machines: {a: }\nprovision:\n" + strings.Repeat("- shell: id\n", maxProvisionSteps)
	equal(t, len(mustLoad(t, lab).Steps), 1000)
	_, err := load(t, lab+"- shell: id\n")
	wantProblems(t, err, "m.yaml:1004:3: provision[1000]: there are more than the limit of 1,000 steps; join some in a script or a playbook")
}
