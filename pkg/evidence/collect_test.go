package evidence

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mctl/pkg/event"
)

// collect takes the evidence of one machine with these files, and returns its warnings.
func collect(dir string, files map[string]string) (warnings string, err error) {
	err = Collection{
		Dir: dir, Mask: maskOf("token", "plum-orchid"), Inventory: []byte("token: plum-orchid"), Machines: []string{"web"},
		Console: func(context.Context, string) (string, error) { return "login: plum-orchid", nil },
		GuestFiles: func(_ context.Context, _ string, take func(string, io.Reader) error) (err error) {
			for name, content := range files {
				err = errors.Join(err, take(name, strings.NewReader(content)), take(name, strings.NewReader(content)))
			}
			return err
		},
		Emit: func(e event.Event) {
			if e.Kind == event.Warning {
				warnings += e.Message
			}
		},
	}.Collect(context.Background())
	return warnings, err
}

func write(t *testing.T, path, content string) {
	t.Helper()
	check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
}

// filesIn lists a folder's files with their content, apart from the markers.
func filesIn(t *testing.T, dir string) string {
	var all []string
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && entry.Name() != ReportMarker {
			all = append(all, name+"="+read(t, filepath.Join(dir, name)))
		}
		return err
	}))
	return strings.Join(all, ", ")
}

func TestTheEvidenceHasNoSecretAndOnlyItsOwnerCanReadIt(t *testing.T) {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err := io.WriteString(packer, "old plum-orchid")
	check(t, errors.Join(err, packer.Close()))
	dir := t.TempDir() + "/evidence"
	warnings, err := collect(dir, map[string]string{"files/plum-orchid.log": "plum-orchid", "log.gz": packed.String(), "log.xz": "\xfd7zXZ\x00", "tls.key": "x"})
	check(t, err)
	if !strings.HasPrefix(warnings, "web/log.xz is left out") {
		t.Errorf("it warned: %s", warnings)
	}
	check(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		equal(t, modeOf(t, path)[4:], "------")
		return err
	}))
	unpacker, err := gzip.NewReader(strings.NewReader(read(t, dir+"/machines/web/log.gz")))
	check(t, err)
	unpacked, err := io.ReadAll(unpacker)
	check(t, errors.Join(err, os.Remove(dir+"/machines/web/log.gz")))
	equal(t, string(unpacked), "old ***")
	equal(t, filesIn(t, dir), "machines/web/console.log=login: ***, machines/web/files/***.log=***, run/inventory.yaml=token: ***")
}

func TestCollectReplacesOnlyTheFilesThatItWrote(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/run/inventory.yaml", "mine")
	if _, err := collect(dir, nil); err == nil || !strings.Contains(err.Error(), "has files that mctl did not write") {
		t.Errorf("got %v", err)
	}
	equal(t, filesIn(t, dir), "run/inventory.yaml=mine")

	// Evidence of the last release lists no files.
	write(t, dir+"/run/"+ReportMarker, "")
	_, err := collect(dir, map[string]string{"files/old\n.log": "old"})
	check(t, err)
	write(t, dir+"/run/notes.txt", "mine")
	write(t, dir+"/machines/web/new.log", "mine")
	for range 2 {
		if _, err := collect(dir, map[string]string{"new.log": "new"}); err == nil || !strings.Contains(err.Error(), "new.log is there already") {
			t.Errorf("got %v", err)
		}
	}
	equal(t, filesIn(t, dir), "machines/web/console.log=login: ***, machines/web/new.log=mine, run/inventory.yaml=token: ***, run/notes.txt=mine")
}

func TestOldEvidenceIsBoundedByCountAndSize(t *testing.T) {
	dir := t.TempDir()
	for age := range foldersKept + 2 {
		folder := fmt.Sprintf("%s/%02d", dir, age)
		_, err := collect(folder, nil)
		check(t, errors.Join(err, os.Chtimes(folder+"/run/"+ReportMarker, time.Time{}, time.Now().Add(-time.Duration(age)*time.Hour))))
	}
	write(t, dir+"/21/run/notes.txt", "mine")
	left := func() string {
		Trim(dir)
		folders, _ := filepath.Glob(dir + "/*")
		return fmt.Sprint(len(folders), " ", filepath.Base(folders[len(folders)-2]))
	}
	equal(t, left(), "21 19")
	check(t, os.Truncate(dir+"/00/machines/web/console.log", bytesKept+1))
	equal(t, left(), "2 00")
	equal(t, filesIn(t, dir+"/21"), "run/notes.txt=mine")
}
