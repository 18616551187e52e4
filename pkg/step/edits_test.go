package step_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/state"
	"mctl/pkg/step"
	"mctl/pkg/step/kinds"
)

const everyKind = `machines: {web: {image: debian/13, vars: {a: 1}}}
groups: {front: {hosts: web, vars: {b: 2}}}
provision:
  - ansible: {playbook: site.yml}
  - ansible: {playbook: site.yml, extra_vars: {v: 1.0}, tags: a, become: true, vault_ids: dev@.vault, inventories: inventory, limit: web}
  - {ansible: {playbook: site.yml, extra_vars: vars.yml}, cache: true}
  - shell: echo "<a>"
  - {shell: {path: run.sh, args: [x], env: {A: b}, reboot: true}, serial: true, cache: {inputs: ["conf/**"]}}
  - file: {from: run.sh, to: /run.sh}
  - file: {from: conf, to: /etc/app}
  - local: make
`

func historyOfEveryKind(t *testing.T) step.History {
	dir := t.TempDir()
	var err error
	for _, name := range []string{"site.yml", "roles/a/tasks/main.yml", "run.sh", "conf/a.cfg", "vars.yml", ".vault", "inventory/hosts"} {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte("one"), 0o644), os.Chmod(path, 0o644))
	}
	err = errors.Join(err, os.Symlink("a.cfg", dir+"/conf/link"), os.Mkdir(dir+"/conf/empty", 0o755), os.WriteFile(dir+"/machinefile.yaml", []byte(everyKind), 0o644))
	file, unread := machinefile.Load(dir+"/machinefile.yaml", nil, kinds.All)
	if err := errors.Join(err, unread); err != nil {
		t.Fatal(err)
	}
	project := step.Project{File: file, Environ: []string{"HOME=" + dir + "/none", "ANSIBLE_CONFIG=" + file.Dir + "/site.yml"}}
	return step.History{Project: project, Reader: inputs.NewReader(project.Roots(), file.Sources(), ""), State: state.At(dir)}
}

func TestALabOfTheSecondReleaseHasPassedItsStepsAndHasNoEdits(t *testing.T) {
	// That release recorded these keys and digests for the same files.
	record := state.Machine{Inputs: map[string]string{
		"ansible@0715bfd1786e": "4a0cd9f162a269ad724686a43be73f4f",
		"ansible@75e72e0adca6": "702f7de44dc261fa014031a77a29df56",
		"ansible@3291452a59b9": "4043f87acf3fdce3a462126b56acd02e",
		"shell@aa2e990bea9c":   "f043f0dd5f49d731fa5a5fdbe110dfaf",
		"shell@c1d2860b1d3e":   "3f6f025cefa84774aa0de54ccad35685",
		"file@fa8393c8597c":    "77b36d696fa2f77642b1f6a4be416f00",
		"file@5095951b69e0":    "199267b6d9d49281ae795156f4493c0e",
		"local@7cbe85a8b256":   "ab5320da48920c8d857cd15ec0f3cfc0",
	}}
	h := historyOfEveryKind(t)
	for _, s := range h.File.Steps {
		if record.Inputs[s.Key("web")] == "" {
			t.Errorf("step %s has the new key %s, and would run again", s.Name, s.Key("web"))
		}
	}
	lists, _ := filepath.Glob("../../testdata/inputs-v1/*")
	for _, path := range lists {
		list, err := os.ReadFile(path)
		if err := errors.Join(err, h.State.SaveInputs(filepath.Base(path), list)); err != nil {
			t.Fatal(err)
		}
	}
	if edits := h.Edits(t.Context(), h.File.Steps, []state.Machine{record}); len(edits) > 0 {
		t.Errorf("nothing was edited, and it tells of %v", edits)
	}
	if err := os.WriteFile(h.File.Dir+"/roles/a/tasks/main.yml", []byte("two"), 0o644); err != nil {
		t.Fatal(err)
	}
	if edits := h.Edits(t.Context(), h.File.Steps, []state.Machine{record}); len(edits) != 3 || edits[0].Change != "roles/a/tasks/main.yml changed" {
		t.Errorf("after an edit of a role, it tells of %v", edits)
	}
}

func TestANewLinkIsAnEditOfTheFileStepThatSendsIt(t *testing.T) {
	h := historyOfEveryKind(t)
	var record state.Machine
	record.Name = "web"
	for _, s := range h.File.Steps {
		record.Pass(s.Key("web"), h.Record(t.Context(), s))
	}
	if err := os.Symlink("/etc/nowhere", h.File.Dir+"/conf/site"); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(h.Edits(t.Context(), h.File.Steps, []state.Machine{record})); got != "[{file-2 [web] conf/site is new}]" {
		t.Errorf("got %s", got)
	}
}
