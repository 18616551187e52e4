package state

import (
	"os"
	"path/filepath"
)

// The records have only a digest of what a step was given. The list behind each digest is a file
// of its own, because machines share it and it may be long.

func (d Dir) inputsDir() string { return filepath.Join(d.root, "inputs") }

// SaveInputs stores the list with that digest. The caller holds the lock.
func (d Dir) SaveInputs(digest string, list []byte) error {
	if err := os.MkdirAll(d.inputsDir(), 0o700); err != nil {
		return err
	}
	return writeFile(filepath.Join(d.inputsDir(), digest), list, 0o600)
}

// Inputs returns the list with that digest.
func (d Dir) Inputs(digest string) ([]byte, error) {
	return os.ReadFile(filepath.Join(d.inputsDir(), filepath.Base(digest)))
}

// TidyInputs removes the lists that no machine's record has. The caller holds the lock.
func (d Dir) TidyInputs() {
	entries, _ := os.ReadDir(d.inputsDir())
	if len(entries) == 0 {
		return
	}
	records, _, _ := d.Machines()
	used := map[string]bool{}
	for _, m := range records {
		for _, digest := range m.Inputs {
			used[digest] = true
		}
	}
	for _, entry := range entries {
		if !used[entry.Name()] {
			_ = os.Remove(filepath.Join(d.inputsDir(), entry.Name())) // one that stays does no harm
		}
	}
}
