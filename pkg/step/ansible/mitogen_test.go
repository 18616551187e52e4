package ansible

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"mctl/pkg/machinefile"
	"mctl/pkg/model"
)

func TestMitogenCarriesThePlayInTheUsersStrategy(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "web")
	l.serve()
	l.write("ansible.cfg", "[defaults]\nstrategy = free\n")
	r := l.run(`
- hosts: all
  gather_facts: false
  tasks:
    - {shell: 'tr "\0" " " </proc/$PPID/cmdline', register: parent}
    - debug: {msg: "{{ lookup('config', 'DEFAULT_STRATEGY') }} for {{ lookup('config', 'DEFAULT_TIMEOUT') }} s under {{ parent.stdout }}"}
`)
	r.Accelerate = machinefile.Mitogen
	check(r.CheckMitogen(t.Context()))
	l.play(r)
	if !l.output.has("mitogen_free for 120 s under /usr/bin/python3(mitogen:") {
		t.Errorf("the task did not run in Mitogen:\n%s", l.output)
	}
}

func TestMitogenIsToldTheGuestsPythonAndTheUsersChoiceWins(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "web")
	r := l.run(`[{hosts: all, gather_facts: false, tasks: [debug: {msg: "runs {{ ansible_python_interpreter }}."}]}]`)
	r.Accelerate = machinefile.Mitogen
	r.Environ = slices.DeleteFunc(r.Environ, func(v string) bool { return strings.HasPrefix(v, "ANSIBLE_PYTHON_INTERPRETER=") })
	runs := func(want string) {
		t.Helper()
		if l.play(r); !l.output.has("runs " + want + ".") {
			t.Errorf("want %s:\n%s", want, l.output)
		}
	}
	runs("/usr/bin/python3")
	l.write("ansible.cfg", "[defaults]\ninterpreter_python = auto\n")
	runs("auto")
	l.lab.Groups = []machinefile.Group{{Name: "all", Vars: model.Vars{"ansible_python_interpreter": "/opt/python"}}}
	r.Inventory = l.run().Inventory
	runs("/opt/python")
}

func TestAMitogenThatIsMissingOrDoesNotFitIsNamed(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "web")
	r := l.run()
	program := func(name, text string) string {
		check(os.Chmod(l.write(name, text), 0o700))
		return l.path(name)
	}
	says := func(r Run, wants ...string) {
		t.Helper()
		err := r.CheckMitogen(t.Context())
		for _, want := range wants {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}

	bare := r
	bare.Command = program("bare", "#!/usr/bin/python3 -S\n") // without the installed packages
	says(bare, "Mitogen is not installed for "+bare.Command)

	// The installed Mitogen, and an Ansible from its future, behind a wrapper.
	l.write("future/sitecustomize.py", "import sys\nif sys.argv[0] == '-c':\n    import ansible.release\n    ansible.release.__version__ = ansible.__version__ = '9.9.0'\n")
	future := r
	future.Command = program("wrapper", "#!/bin/sh\nexec "+r.Command+` "$@"`+"\n")
	future.Environ = append(future.Environ, "PYTHONPATH="+l.path("future"))
	installed := must(exec.Command("/usr/bin/python3", "-I", "-c", "import mitogen; print(*mitogen.__version__[:3], sep='.', end='')").Output())
	says(future, "Mitogen "+string(installed),
		" and ansible-core 9.9.0 ("+future.Command+") do not work together: Your Ansible version ((9, 9, 0)) is too recent",
		"`--accelerate none`")

	// A Mitogen that has no check of its own.
	l.write("future/ansible_mitogen/__init__.py", "")
	l.write("future/ansible_mitogen/loaders.py", "")
	l.write("future/mitogen/__init__.py", "__version__ = (0, 3, 49)")
	says(future, "needs Mitogen 0.3.50 or later")
	l.write("future/mitogen/__init__.py", "__version__ = (0, 3, 50, 'dev')")
	if err := future.CheckMitogen(t.Context()); err != nil {
		t.Error(err)
	}
}
