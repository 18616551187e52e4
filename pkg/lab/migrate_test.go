package lab

import (
	"crypto/sha256"
	"fmt"
	"testing"
)

func TestTheKeysOfTheFirstReleaseCanStillBeWorkedOut(t *testing.T) {
	b := newBench(t, twoMachines+`
provision:
  - shell: echo ${HOME}
  - ansible: {playbook: site.yml}
  - {name: named, ansible: {playbook: site.yml}}
  - ansible: {playbook: other/site.yml, tags: a}
  - file: {from: conf, to: /etc/app}
  - local: make
  - shell: `+"e\u0301")
	sum := sha256.Sum256([]byte("[\"\u00e9\" \".\"]"))
	steps := b.folder().File.Steps
	keys := firstReleaseKeys(steps)
	b.equal(fmt.Sprint(keys), fmt.Sprintf("map[ansible:ansible#84bdb0ce975c ansible-2:ansible#84bdb0ce975c-2 file:file#495245ca7b2d shell:shell#5d27ebbef2f6 shell-2:shell#%x]", sum[:6]))
	if !isFirstReleaseKey(keys["ansible-2"]) || isFirstReleaseKey(steps[0].Fingerprint) {
		t.Error("old and new keys are not told apart")
	}
}
