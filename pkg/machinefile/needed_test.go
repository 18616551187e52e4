package machinefile

import "testing"

func TestAVariableThatOnlyUpNeedsLeavesTheFileReadable(t *testing.T) {
	enterLab(t)
	lab := mustLoad(t, "machines: {a: {image: debian/13}}\nprovision:\n  - shell: {inline: 'true', env: {A: '${env:UNSET:?}', B: '${env:HOME:?}'}}\n")
	home, _ := testEnv("HOME")
	equal(t, settingsOf(lab.Steps[0]), "shell.Action{Inline:true Path: Args:[] Env:map[A: B:"+home+"] Privileged:true Reboot:false}")
	wantProblems(t, lab.CheckVariables(), "m.yaml:3:38: provision[0].shell.env.A: the environment variable UNSET is not set; export it first")
}
