package lab

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mctl/pkg/engine"
)

func TestALabIsOrphanedOnlyIfNoPlaceThatKnowsItCanHoldIt(t *testing.T) {
	root := t.TempDir()
	for path, content := range map[string]string{
		"intact/.mctl/lab.json":  `{"format": 1, "id": "ours"}`,
		"taken/.mctl/lab.json":   `{"format": 1, "id": "theirs"}`,
		"damaged/.mctl/lab.json": `{"form`,
		"newer/.mctl/lab.json":   `{"format": 99}`,
		"bare/machinefile.yaml":  "",
		"bare/emptied/notes":     "",
		"file":                   "",
	} {
		path = filepath.Join(root, path)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	at := func(folder string) engine.Label {
		label := PlaceOf(filepath.Join(root, folder))
		label.ID = "ours"
		return label
	}
	otherClient, namesakeClient := at("gone"), at("gone")
	otherClient.Client += "2"
	namesakeClient.User += "@2"
	for name, c := range map[string]struct {
		label engine.Label
		want  bool
	}{
		"deleted":                          {at("gone"), true},
		"replaced by a file":               {at("file"), true},
		"replaced by another lab":          {at("taken"), true},
		"emptied, below another lab":       {at("bare/emptied"), true},
		"read elsewhere, and gone from it": {seenFrom(at("gone"), at("gone too")), true},
		"intact":                           {at("intact"), false},
		"with damaged state":               {at("damaged"), false},
		"with newer state":                 {at("newer"), false},
		"with only its machinefile":        {at("bare"), false},
		"read where it is now":             {seenFrom(at("gone"), at("intact")), false},
		"of another client":                {otherClient, false},
		"of a client with our name":        {namesakeClient, false},
	} {
		if got := orphaned([]engine.Label{c.label}); got != c.want {
			t.Errorf("%s: orphaned is %v", name, got)
		}
	}
}

func TestALabThatMayOnlyBeOutOfSightIsKeptUnlessItsFolderIsNamed(t *testing.T) {
	root := t.TempDir()
	if err := os.MkdirAll(filepath.Join(root, "a/b/c/d"), 0o700); err != nil {
		t.Fatal(err)
	}
	deleted, backup := PlaceOf(filepath.Join(root, "a/lab")), PlaceOf(filepath.Join(root, "backup"))
	deleted.ID = "ours"
	unmounted := deleted
	unmounted.Mount, unmounted.Disk = filepath.Join(root, "a"), "another"
	const everyFolder = 5
	for name, c := range map[string]struct {
		labels []engine.Label
		reach  int
		want   string
	}{
		"deleted":                         {[]engine.Label{deleted}, everyFolder, ""},
		"sought in too few folders":       {[]engine.Label{deleted}, everyFolder - 1, "it may have moved"},
		"unmounted, and read in a backup": {[]engine.Label{seenFrom(unmounted, backup)}, everyFolder, "its disk is not mounted on " + unmounted.Mount},
		"read in a folder that is gone":   {[]engine.Label{deleted, seenFrom(deleted, backup)}, everyFolder, "it was moved or copied, and read in " + backup.Path},
	} {
		s := search{reach: c.reach}
		if got := s.whyKeep(c.labels); !strings.HasPrefix(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: the doubt is %q, want %q", name, got, c.want)
		}
		s.folders = []string{deleted.Path}
		if got := s.whyKeep(c.labels); got != "" {
			t.Errorf("%s, and named: the doubt is %q", name, got)
		}
	}
}

// seenFrom returns a label as the first release left it after reading the lab in another folder.
func seenFrom(label, place engine.Label) engine.Label {
	label.Seen = place.Path
	return label
}
