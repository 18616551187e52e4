package machinefile

import (
	"strings"
	"testing"
)

func TestAnsibleOptionsReachTheStep(t *testing.T) {
	dir := enterLab(t)
	for _, name := range []string{"vars.yml", "pass", "me@work/pass", "a.cfg", "r.yaml", "bin/play"} {
		write(t, name, "")
	}
	lab := mustLoad(t, withImage+`machines: {a: }
provision:
  - ansible:
      playbook: site.yml
      extra_vars: "@vars.yml"
      tags: [a, b]
      skip_tags: c
      start_at_task: Install it
      become: yes
      become_user: postgres
      force_remote_user: false
      vault_password_file: pass
      vault_ids: [pass, dev@me@work/pass, ./me@work/pass, prompt, ci@prompt]
      ask_vault_pass: true
      config_file: a.cfg
      verbose: -vvv
      inventories: [bin, vars.yml]
      galaxy: r.yaml
      raw_args: [--forks, 1]
      command: bin/play
  - ansible: {playbook: site.yml, extra_vars: vars.yml, verbose: true, command: play-2}
`)
	equal(t, lab.CheckSteps(), nil)
	site := []string{dir + "/site.yml"}
	equal(t, *AnsibleOf(lab.Steps[0]), Ansible{
		Playbooks: site, ExtraVarsFile: dir + "/vars.yml", Tags: []string{"a", "b"}, SkipTags: []string{"c"},
		StartAtTask: "Install it", Become: true, BecomeUser: "postgres", VaultPasswordFile: dir + "/pass", AskVaultPass: true,
		VaultIDs:   []VaultID{{"", dir + "/pass"}, {"dev", dir + "/me@work/pass"}, {"", dir + "/me@work/pass"}, {"", VaultPrompt}, {"ci", VaultPrompt}},
		ConfigFile: dir + "/a.cfg", Verbose: 3, Inventories: []string{dir + "/bin", dir + "/vars.yml"},
		Galaxy: dir + "/r.yaml", RawArgs: []string{"--forks", "1"}, Command: dir + "/bin/play", PlayChoosesUser: true,
	})
	equal(t, *AnsibleOf(lab.Steps[1]), Ansible{Playbooks: site, ExtraVarsFile: dir + "/vars.yml", Verbose: 1, Command: "play-2"})
}

func TestCheckStepsCoversEveryFileOfAnAnsibleStep(t *testing.T) {
	enterLab(t)
	for _, key := range []string{"extra_vars", "vault_password_file", "vault_ids", "config_file", "inventories", "galaxy", "command"} {
		missing := "./gone.yml"
		if key == "config_file" {
			missing = "./gone.cfg"
		}
		for value, want := range map[string]string{missing: "does not exist", "${env:UNSET}": "UNSET is not set"} {
			lab := mustLoad(t, withImage+"machines: {a: }\nprovision:\n  ansible:\n    playbook: site.yml\n    "+key+": "+value)
			if err := lab.CheckSteps(); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", key, err, want)
			}
		}
	}
}

func TestLimitIsAnAnsiblePatternWithinTheStepsHosts(t *testing.T) {
	enterLab(t)
	step := func(hosts, limit string) Step {
		return mustLoad(t, withImage+`machines: {web: {count: 3}, db: {groups: data}, other: }
provision: {hosts: `+hosts+`, ansible: {playbook: site.yml, limit: `+limit+`}}`).Steps[0]
	}
	for limit, want := range map[string]string{
		`all`:              "web1 web2 web3 db",
		`other`:            "",
		`"db:web1"`:        "web1 db",
		`[db, "web1, db"]`: "web1 db",
		`"!web2"`:          "web1 web3 db",
		`"!web1:all:&web"`: "web2 web3",
		`"&web:&~.*[23]"`:  "web2 web3",
		`"dat*"`:           "db",
		`"~(eb|d)"`:        "db",
		`"web[0]:web[-1]"`: "web1 web3",
		`"web[0:1]"`:       "web1 web2",
		`"web[1:]"`:        "web2 web3",
		`"data,localhost"`: "db",
	} {
		equal(t, limit+" "+strings.Join(step("[web, db]", limit).Hosts, " "), limit+" "+want)
	}
	equal(t, AnsibleOf(step("all", "all")).Confined, false)
	equal(t, AnsibleOf(step("all", `"*"`)).Confined, true)
}
