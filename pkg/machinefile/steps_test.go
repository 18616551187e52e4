package machinefile

import (
	"path/filepath"
	"testing"
	"time"

	"mctl/pkg/model"
)

func TestAStepsOwnKeysWinOverTheAnsibleDefaults(t *testing.T) {
	dir := enterLab(t)
	lab := mustLoad(t, oneMachine+`
provision:
  - ansible: {playbook: site.yml}
  - ansible: {playbook: site.yml, become: false, tags: c, extra_vars: {b: own}, vault_password_file: null}
verify: [ansible: {playbook: site.yml}]
ansible: {become: true, tags: [a, b], extra_vars: {a: lab, b: lab}, vault_password_file: .vault}`)
	want := Ansible{Become: true, Tags: []string{"a", "b"}, ExtraVars: model.Vars{"a": "lab", "b": "lab"}, VaultPasswordFile: filepath.Join(dir, ".vault")}
	equal(t, lab.Ansible, want)
	want.Playbooks = []string{filepath.Join(dir, "site.yml")}
	equal(t, *AnsibleOf(lab.Steps[0]), want)
	equal(t, *AnsibleOf(lab.Verify[0]), want)
	equal(t, *AnsibleOf(lab.Steps[1]), Ansible{Playbooks: want.Playbooks, Tags: []string{"c"}, ExtraVars: model.Vars{"a": "lab", "b": "own"}})
	wantProblems(t, lab.CheckSteps(), `m.yaml:8:90: ansible.vault_password_file: ".vault" does not exist`)
}

func TestAStepKeepsItsKeyWhenItsSettingsMoveOrItGetsRetries(t *testing.T) {
	enterLab(t)
	before := mustLoad(t, oneMachine+"provision: {ansible: {playbook: site.yml, tags: a}}").Steps[0]
	after := mustLoad(t, oneMachine+"ansible: {tags: a, become: true}\nprovision: {ansible: {playbook: site.yml}, timeout: 90, retries: 2}").Steps[0]
	equal(t, after.Fingerprint, before.Fingerprint)
	equal(t, after.Timeout, 90*time.Second)
	equal(t, after.Retries, 2)
}

func TestALocalStepIsKnownByItsCommand(t *testing.T) {
	enterLab(t)
	steps := mustLoad(t, oneMachine+"provision: [local: a, local: {command: a}, local: b]").Steps
	equal(t, steps[1].Name+" "+settingsOf(steps[1]), "local-2 local.Action{Command:a}")
	equal(t, steps[0].Fingerprint, steps[1].Fingerprint)
	equal(t, steps[0].Fingerprint == steps[2].Fingerprint, false)
}

func TestALocalStepMayMakeTheFilesOfLaterSteps(t *testing.T) {
	enterLab(t)
	lab := mustLoad(t, oneMachine+"provision: [shell: {path: before.sh}, local: ./make.sh, file: {from: certs, to: /certs}]")
	wantProblems(t, lab.CheckFiles(), `m.yaml:3:27: provision[0].shell.path: "before.sh" does not exist`)
}

func TestBadStepsAndDefaultsAreRefused(t *testing.T) {
	refuses(t, map[string]string{
		oneMachine + "provision: {local: a, cache: true}":  "a local step cannot be cached",
		oneMachine + "provision: {local: a, serial: true}": "a local step runs only once",
		oneMachine + "provision: {local: {}}":              `"command" is missing`,
		oneMachine + "provision: {local: a, shell: b}":     `both "shell" and "local"`,
		oneMachine + "provision: {shell: a, retries: -1}":  "expected a whole number",
		oneMachine + "provision: {shell: a, timeout: 0}":   "expected a time above zero",
		oneMachine + "ansible: {playbook: site.yml}":       `"playbook" belongs in a step`,

		oneMachine + "ansible: {becom: true}\nprovision: {ansible: {playbook: site.yml}}": `ansible: unknown key "becom"`,
	})
}
