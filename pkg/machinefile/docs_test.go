package machinefile

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// published returns the repository's machinefiles by where they stand: the
// files, and the YAML blocks of the manual. A block of another kind says so by
// beginning with its file's name, as in "# site.yml".
func published(t *testing.T) map[string]string {
	block, otherFile := regexp.MustCompile("(?ms)^```ya?ml\n(.*?)^```$"), regexp.MustCompile(`\A# \S+\.ya?ml\n`)
	repository, found := os.DirFS("../.."), map[string]string{}
	for _, top := range []string{"README.md", "machinefile.example.yaml", "docs", "testdata", "hack"} {
		equal(t, fs.WalkDir(repository, top, func(path string, entry fs.DirEntry, err error) error {
			page := filepath.Ext(path) == ".md"
			if err != nil || !page && !strings.HasPrefix(entry.Name(), "machinefile.") {
				return err
			}
			text, err := fs.ReadFile(repository, path)
			if !page {
				found[path] = string(text)
			}
			for i, match := range block.FindAllStringSubmatch(string(text), -1) {
				if name := otherFile.FindString(match[1]); name == "" || strings.Contains(name, "machinefile") {
					found[fmt.Sprintf("%s, block %d", path, i+1)] = match[1]
				}
			}
			return err
		}), nil)
	}
	return found
}

func TestEveryMachinefileOfTheRepositoryAndItsManualIsValid(t *testing.T) {
	validate, files := newValidator(t), published(t)
	for _, known := range []string{"docs/machinefile.md, block 1", "docs/examples/cluster/machinefile.yaml"} {
		if files[known] == "" {
			t.Errorf("%s was not found", known)
		}
	}
	for where, text := range files {
		t.Run(where, func(t *testing.T) {
			enterLab(t)
			equal(t, validate(text), nil)
			// An excerpt in the manual may leave out the image and the machines.
			if strings.Contains(where, ", block") {
				write(t, "m.local.yaml", text)
				if text = withImage; !strings.Contains("\n"+files[where], "\nmachines:") {
					text += "machines: {web: , db: }\n"
				}
			}
			write(t, "m.yaml", text)
			_, err := Load("m.yaml", nil, Kinds)
			equal(t, err, nil)
		})
	}
}
