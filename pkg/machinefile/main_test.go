package machinefile_test

import (
	"flag"
	"testing"

	"mctl/pkg/machinefile"
	"mctl/pkg/step/ansible"
	"mctl/pkg/step/kinds"
)

// TestMain seeds the property tests. -rapid.seed=0 draws a new seed.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	machinefile.Kinds, machinefile.AnsibleOf = kinds.All, ansible.Of
	m.Run()
}
