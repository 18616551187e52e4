package share

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/google/renameio/v2"
)

// authors knows which instance of a lab has last written to each shared file. Instances have the host's
// folder in common, and must not hand one another their tokens and addresses through it.
type authors struct {
	file, instance string
	// test identifies the test that the instance belongs to, if any.
	test    string
	stored  storedAuthors
	changed bool
}

// storedAuthors is a stored format.
type storedAuthors struct {
	Format int `json:"format"`
	// Files go by a digest of their paths.
	Files map[string]author `json:"files"`
}

type author struct {
	Instance string `json:"instance"`
	Version  string `json:"version"` // a digest of what it has written
	// Also has the instances that have written the same version since.
	Also []string `json:"also,omitempty"`
	// Test is that of the instance, if any. New says that the host did not have the file before that test wrote it.
	Test string `json:"test,omitempty"`
	New  bool   `json:"new,omitempty"`
}

const authorsFormat = 1

// loadAuthors reads the file that has them, for an exchange of one instance.
func loadAuthors(file, instance string) (*authors, error) {
	data, _ := os.ReadFile(file) // there is none until a guest has written something
	a := &authors{file: file, instance: instance}
	if json.Unmarshal(data, &a.stored) != nil || a.stored.Files == nil {
		a.stored.Files = map[string]author{}
	}
	if a.stored.Format > authorsFormat {
		return nil, fmt.Errorf("%s has format %d, and this mctl knows only %d: upgrade mctl", file, a.stored.Format, authorsFormat)
	}
	a.stored.Format = authorsFormat
	return a, nil
}

func (v version) digest() string {
	return shortDigest(fmt.Sprintf("%d %o %s", v.kind, uint32(v.mode), v.content))
}

// isOthers reports whether only guests of other instances wrote this version of a file.
func (a *authors) isOthers(path string, v version) bool {
	by, known := a.stored.Files[shortDigest(path)]
	return known && by.Instance != a.instance && !slices.Contains(by.Also, a.instance) && by.Version == v.digest()
}

// isNewInTest reports whether the host has a file only because a guest of this test wrote it.
func (a *authors) isNewInTest(path string) bool {
	by := a.stored.Files[shortDigest(path)]
	return by.New && by.Test == a.test
}

// note passes over folders, since the files of several instances may lie in one.
func (a *authors) note(path string, before, v version) {
	if v.kind == kindFolder {
		return
	}
	by := author{Instance: a.instance, Version: v.digest(), Test: a.test, New: a.test != "" && before.absent()}
	if last := a.stored.Files[shortDigest(path)]; last.Test == a.test && last.Version == before.digest() {
		by.New = last.New
	}
	a.stored.Files[shortDigest(path)], a.changed = by, true
}

// join notes that this instance has written the same as the one that is noted.
func (a *authors) join(path string) {
	by := a.stored.Files[shortDigest(path)]
	by.Also = append(by.Also, a.instance)
	a.stored.Files[shortDigest(path)], a.changed = by, true
}

func (a *authors) save() error {
	if !a.changed {
		return nil
	}
	data, _ := json.Marshal(a.stored) // it has only strings and numbers
	a.changed = false
	return renameio.WriteFile(a.file, append(data, '\n'), 0o600)
}
