package ansible

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"mctl/pkg/machinefile"
)

const greeting = `[{hosts: all, tasks: [debug: {msg: hello}]}]`

func TestFindSaysHowToInstall(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if _, err := Find(); err == nil || !strings.Contains(err.Error(), " ansible-core") {
		t.Errorf("got %v", err)
	}
}

func TestDefaultsReachAnsibleUnderAMissingLocale(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "a", "b", "c", "d", "e", "f", "g")
	r := l.run(`
- hosts: a
  tasks:
    - assert:
        that:
          - ansible_forks == 7 and groups.all | length == 7
          - lookup('config', 'pipelining', plugin_type='connection', plugin_name='ssh') | bool
`, greeting)
	r.Environ = append(r.Environ, "LC_ALL=", "LANG=C.UTF-8", "LC_TIME=xx_XX.UTF-8")
	r.Limit, r.Color = []string{"a", "c"}, true
	l.play(r)
	if !slices.Equal(l.played(), r.Limit) || !l.output.has("\x1b[0;32m") {
		t.Errorf("%+v\n%q", l.played(), l.output)
	}
}

func TestLimitedRunGivesLocalhostOnlyThePlaysThatNameIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		inventory      string
		args, finished []string
	}{
		"implicit": {finished: []string{"a", "localhost"}},
		"named":    {args: []string{"-l", "all:localhost"}, finished: []string{"a", "localhost"}},
		"declared": {inventory: "localhost\nforeign\n", finished: []string{"a", "localhost"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, "lab", "a", "b")
			r := l.run(`[{hosts: localhost, tasks: [debug: {}]}, {hosts: all, tasks: [assert: {that: "inventory_hostname == 'a'"}]}]`)
			r.Limit, r.Args = []string{"a"}, c.args
			if c.inventory != "" {
				r.Inventories = []string{l.write("more.ini", c.inventory)}
			}
			l.play(r)
			if !slices.Equal(l.played(), c.finished) {
				t.Errorf("%+v\n%s", l.played(), l.output)
			}
		})
	}
}

func TestUsersLimitNarrowsAndNeverWidens(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "web1", "web10", "web2", "db")
	l.lab.Groups = []machinefile.Group{{Name: "ones", Hosts: []string{"web1", "web10"}}}
	r := l.run(greeting)
	r.Limit, r.Args = []string{"web1", "web2"}, []string{"-vl", "ones:db:foreign"}
	r.Inventories = []string{l.write("more.ini", "foreign")}
	l.play(r)
	if !slices.Equal(l.played(), []string{"web1"}) {
		t.Errorf("%+v\n%s", l.played(), l.output)
	}
}

func TestEmptyLimitRunsNothing(t *testing.T) {
	l := newLab(t, "lab", "web")
	r := l.run(greeting)
	r.Limit = []string{}
	if err := r.Play(t.Context()); err == nil || l.output.String() != "" {
		t.Errorf("got %v\n%s", err, l.output)
	}
}

func TestPlayThatMatchesNothingFailsUnlessItIsForAPartOfTheLab(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "web")
	r := l.run(`[{hosts: wbe, tasks: [debug: {}]}]`)
	l.play(r)
	if !l.output.has("mctl: warning: no play matched") || len(l.played()) > 0 {
		t.Errorf("%+v\n%s", l.played(), l.output)
	}
	r.ForWholeLab = true
	if err := r.Play(t.Context()); err == nil || !strings.Contains(err.Error(), "no play matched") {
		t.Errorf("got %v", err)
	}
}

func TestStepPassesOnlyIfItsStartTaskRan(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "web")
	r := l.run(`[{hosts: all, tasks: [fail: {}, {name: "-greet {{ 1 }}", debug: {msg: hello}}, debug: {}]}]`)
	r.StartAtTask = "-greet {{ 1 }}"
	// ansible-core 2.20.3 passes over it.
	if err := r.Play(t.Context()); (err == nil) != l.output.has("hello") || err != nil && !strings.Contains(err.Error(), "did not run it") {
		t.Errorf("got %v\n%s", err, l.output)
	}
	r.StartAtTask = "Great"
	if err := r.Play(t.Context()); err == nil || !strings.Contains(err.Error(), `none is named "Great"`) {
		t.Errorf("got %v\n%s", err, l.output)
	}
}

func TestFailureNamesItsHosts(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "a", "b")
	err := l.run(`[{hosts: all, tasks: [{fail: {}, when: "inventory_hostname == 'b'"}]}]`).Play(t.Context())
	if want := `a task failed on b: "fail" (ansible-playbook exited with status 2)`; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestFailureBeforeAnyTaskIsExplained(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		spoil func(*Run)
		want  string
	}{
		"inventory": {func(r *Run) { writeFile(r.Inventory, "all: [") }, "Ansible "},
		"playbook":  {func(r *Run) { writeFile(r.Playbooks[0], "- hosts: [") }, "could not parse"},
		"arguments": {func(r *Run) { r.Args = []string{"--nonsense"} }, "did not accept its arguments"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLab(t, "lab", "web")
			l.write("group_vars/all.yml", "") // adds an inventory that does parse
			r := l.run(greeting)
			c.spoil(&r)
			var exit *ExitError
			if err := r.Play(t.Context()); !errors.As(err, &exit) || !strings.Contains(exit.Reason, c.want) {
				t.Errorf("got %v\n%s", err, l.output)
			}
		})
	}
}
