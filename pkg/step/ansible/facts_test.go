package ansible

import (
	"path/filepath"
	"slices"
	"testing"

	"mctl/pkg/model"
)

// sharedCache is a cache plugin that is no folder of files, and keeps all hosts in one place.
const sharedCache = `
import os, shelve
from ansible.plugins.cache import BaseCacheModule
def store(): return shelve.open(os.environ["HOME"] + "/facts")
class CacheModule(BaseCacheModule):
    def get(self, key):
        with store() as s: return s[key]
    def set(self, key, value):
        with store() as s: s[key] = value
    def contains(self, key):
        with store() as s: return key in s
    def delete(self, key):
        with store() as s: s.pop(key, None)
    def keys(self):
        with store() as s: return list(s)
    def flush(self): pass
    def copy(self): pass
`

func TestCachedFactsLastAsLongAsTheirMachine(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "kept", "remade", "restored")
	l.write("caches/shared.py", sharedCache)
	l.write("ansible.cfg", "[defaults]\nfact_caching = shared\ncache_plugins = caches\nforks = 1\n")
	const playbook = `
- hosts: all
  tasks:
    - assert: {that: "(learnt is defined) == (inventory_hostname in remembered)"}
    - set_fact: {learnt: true, cacheable: true}
`
	play := func(remembered ...any) {
		t.Helper()
		r := l.run(playbook)
		r.Inventories, r.ExtraVars = []string{l.write("more.ini", "foreign")}, model.Vars{"remembered": append([]any{}, remembered...)}
		l.play(r)
	}
	play()
	check(l.state().RemoveMachine("remade"))
	check(Forget(l.state(), "restored"))
	play("kept", "foreign")

	other := l.run(playbook)
	other.Inventory = filepath.Join(l.home, "inventory.yaml")
	writeFile(other.Inventory, string(must(Inventory(&l.lab, l.state().Instance("other"), l.hosts()))))
	other.ExtraVars = model.Vars{"remembered": []any{}}
	l.play(other)
}

func TestACommandsAnsibleHasTheMachinesFactsAndNotThoseOfItsName(t *testing.T) {
	t.Parallel()
	l := newLab(t, "lab", "web")
	l.write("ansible.cfg", "[defaults]\nfact_caching = jsonfile\nfact_caching_connection = facts\n")
	earlier := l.run(`[{hosts: all, tasks: [set_fact: {origin: predecessor, cacheable: true}]}]`)
	l.tool(earlier, "ansible-playbook", earlier.Playbooks...)

	r := l.run(`[{hosts: all, tasks: [assert: {that: origin is undefined}, set_fact: {origin: command, cacheable: true}]}]`)
	environ := slices.Concat(r.Environ, must(ForCommand(r.Dir, r.Environ, r.Inventory)))
	r.Environ = environ
	l.tool(r, "ansible-playbook", r.Playbooks...)

	// The command may run `mctl play` too.
	nested := l.run(`[{hosts: all, tasks: [assert: {that: "origin == 'command'"}]}]`)
	nested.Environ = environ
	l.play(nested)
}
