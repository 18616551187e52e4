package ansible

import (
	"path/filepath"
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
