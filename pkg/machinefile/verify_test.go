package machinefile

import "testing"

const oneMachine = withImage + "machines: {web: }\n"

func TestVerifyStepsAreApartFromProvisioning(t *testing.T) {
	enterLab(t)
	lab := mustLoad(t, oneMachine+`
provision: [{name: verify, shell: a}]
verify: [{shell: b}, {name: verify-2, shell: c}, {ansible: {playbook: gone.yml}}]
collect: /var/log/*.log`)
	equal(t, len(lab.Steps), 1)
	equal(t, []string{lab.Verify[0].Name, lab.Verify[1].Name, lab.Verify[2].Name}, []string{"verify", "verify-2", "verify-3"})
	equal(t, lab.Verify[0].Hosts, []string{"web"})
	equal(t, lab.Collect, []string{"/var/log/*.log"})
	wantProblems(t, lab.CheckSteps(), `m.yaml:5:71: verify[2].ansible.playbook: "gone.yml" does not exist`)
}

func TestVerifyAndCollectRefuseWhatHasNoMeaning(t *testing.T) {
	enterLab(t)
	_, err := load(t, oneMachine+"verify: [{shell: a, cache: true, run: always}]\ncollect: [logs/*, /srv/**/x]")
	wantProblems(t, err, "m.yaml:3:28: verify[0].cache: \"cache\" is for the steps under provision; `mctl test` runs those under verify every time\n"+
		"m.yaml:3:39: verify[0].run: \"run\" is for the steps under provision; `mctl test` runs those under verify every time\n"+
		`m.yaml:4:11: collect[0]: "logs/*" must be an absolute path, starting with "/"`+"\n"+
		`m.yaml:4:19: collect[1]: "/srv/**/x" has **, which a guest's shell does not know: name the folder, to get all that is in it`)
}

func TestTheInstanceIsAReference(t *testing.T) {
	enterLab(t)
	write(t, "m.yaml", oneMachine+"provision: {shell: 'a-${lab:instance} $${lab:instance} ${lab:0:2} ${lab:n}'}")
	for instance, want := range map[string]string{"": "default", "ci": "ci"} {
		lab, err := Load("m.yaml", func(name string) (string, bool) { return instance, name == "MCTL_INSTANCE" }, Kinds)
		equal(t, err, nil)
		equal(t, settingsOf(lab.Steps[0]), "shell.Action{Inline:a-"+want+" ${lab:instance} ${lab:0:2} ${lab:n} Path: Args:[] Env:map[] Privileged:true Reboot:false}")
	}
}
