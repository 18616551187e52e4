package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"mctl/pkg/model"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(text), 0o600))
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}

// newLab returns the state of a lab with the machine web.
func newLab(t *testing.T) Dir {
	d := At(t.TempDir())
	unlock, err := d.Lock(t.Context(), "mctl up", nil)
	check(t, err)
	defer unlock()
	check(t, d.SaveLab(Lab{ID: "abc"}))
	check(t, d.CreateMachine(Machine{Spec: model.Spec{Name: "web", UUID: "first"}}))
	return d
}

func TestReadingALabThatIsNotThereMakesNothing(t *testing.T) {
	d := At(t.TempDir())
	lab, labErr := d.Lab()
	records, damaged, machinesErr := d.Machines()
	pending, pendingErr := d.PendingHooks()
	check(t, errors.Join(labErr, machinesErr, pendingErr))
	if lab.ID != "" || len(records)+len(damaged)+len(pending) > 0 || d.Exists() {
		t.Errorf("got %v %v %v %v, and a folder: %v", lab, records, damaged, pending, d.Exists())
	}
}

func TestTheFolderIsPrivateAndHidesFromGit(t *testing.T) {
	d := newLab(t)
	run := d.NewRun(time.Now())
	err := run.Create()
	check(t, err)
	log, err := run.OpenLog()
	check(t, err)
	_, err = d.SaveSSHConfig("web", "Host web\n")
	hooks := DestroyHooks{Machine: "web", UUID: "first", Hooks: []Hook{{Name: "revoke"}}}
	check(t, errors.Join(err, log.Close(), run.SaveTimings(Timings{}), d.SaveDestroyHooks(hooks), d.SavePendingHooks(hooks)))
	check(t, filepath.Walk(d.Path(), func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm() != map[bool]fs.FileMode{true: 0o700, false: 0o600}[info.IsDir()] {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
	equal(t, read(t, filepath.Join(d.Path(), ".gitignore")), "*\n")
}

func TestTheLockNamesItsHolderAndQueuesUntilFreedOrCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, up := At(t.TempDir()), fmt.Sprintf("`mctl up` (pid %d)", os.Getpid())
		unlock, err := d.Lock(t.Context(), "mctl up", nil)
		check(t, err)

		_, err = d.Lock(t.Context(), "mctl halt", nil)
		if locked, ok := errors.AsType[*LockedError](err); !ok || locked.Holder != up {
			t.Errorf("got %v", err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		if _, err := d.Lock(ctx, "mctl halt", func(string) { cancel() }); !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled wait gave %v", err)
		}

		next := make(chan func(), 1)
		go func() {
			unlock, err := d.Lock(t.Context(), "mctl destroy", func(holder string) { equal(t, holder, up) })
			equal(t, err, nil)
			next <- unlock
		}()
		if synctest.Wait(); len(next) > 0 {
			t.Fatal("two hold the lock")
		}
		unlock()
		defer (<-next)()
		if _, err := d.Lock(t.Context(), "mctl halt", nil); !strings.HasPrefix(fmt.Sprint(err), "`mctl destroy` (pid ") {
			t.Errorf("got %v", err)
		}
	})
}

func TestADamagedLabRecordIsCalledSo(t *testing.T) {
	d := At(t.TempDir())
	for _, text := range []string{"", `{"format": 1, "id": "a`, `{"format": 1}`, `{"id": "abc"}`, "[]", "\x00\x00"} {
		write(t, d.labFile(), text)
		if lab, err := d.Lab(); !errors.Is(err, ErrDamaged) || lab.ID != "" {
			t.Errorf("%q gave %+v, %v", text, lab, err)
		}
	}
}

func TestADamagedMachineDoesNotHideTheOthers(t *testing.T) {
	d := newLab(t)
	write(t, d.machineFile("cut", "machine.json"), `{"name": "cut", "uu`)
	write(t, d.machineFile("renamed", "machine.json"), `{"name": "web", "uuid": "other"}`)
	write(t, d.machineFile("half-made", "known_hosts"), "")
	write(t, filepath.Join(d.machinesDir(), ".DS_Store"), "")
	records, damaged, err := d.Machines()
	check(t, err)
	equal(t, records, map[string]Machine{"web": {Spec: model.Spec{Name: "web", UUID: "first"}}})
	equal(t, slices.Sorted(maps.Keys(damaged)), []string{"cut", "renamed"})
}

func TestAReaderNeverSeesHalfARecord(t *testing.T) {
	d, done := newLab(t), make(chan error, 1)
	go func() {
		var err error
		for range 20 {
			err = errors.Join(err, d.UpdateMachine("web", func(m *Machine) { m.Provisioned = append(m.Provisioned, strings.Repeat("x", 999)) }))
		}
		done <- err
	}()
	for len(done) == 0 && !t.Failed() {
		if records, damaged, err := d.Machines(); err != nil || len(records) != 1 {
			t.Errorf("got %v, %v", damaged, err)
		}
	}
	check(t, <-done)
}

func TestACopyIsToldFromAMoveAndFromALink(t *testing.T) {
	original, other := filepath.Dir(newLab(t).Path()), t.TempDir()
	copied, link, moved := filepath.Join(other, "copy"), filepath.Join(other, "link"), filepath.Join(other, "moved")
	check(t, errors.Join(os.CopyFS(copied, os.DirFS(original)), os.Symlink(original, link)))
	isCopy := func(dir string) bool { return At(dir).IsCopyOf(original, "abc") }
	equal(t, []bool{isCopy(original), isCopy(link), isCopy(copied)}, []bool{false, false, true})
	check(t, os.Rename(original, moved))
	equal(t, isCopy(moved), false)
	write(t, At(original).labFile(), `{"format": 1, "id": "a newcomer"}`)
	equal(t, isCopy(moved), false)
}

func TestTheLastTwentyRunsAreKeptThoughTheClockGoesBack(t *testing.T) {
	d := At(t.TempDir())
	write(t, filepath.Join(d.Path(), "runs", "notes.txt"), "not a run")
	var want []string
	for i := range 23 {
		run := d.NewRun(time.Unix(1e9-int64(i)*3600, 0))
		err := run.Create()
		check(t, err)
		want = append(want, run.dir)
	}
	got, err := filepath.Glob(filepath.Join(d.Path(), "runs", "*"))
	check(t, err)
	equal(t, got, append(want[3:], filepath.Join(d.Path(), "runs", "notes.txt")))
}

func TestAnInventoryIsWrittenOnceAndReadOnly(t *testing.T) {
	run := At(t.TempDir()).NewRun(time.Now())
	err := run.Create()
	check(t, err)
	path, err := run.WriteInventory([]byte("first"))
	check(t, err)
	same, err := run.WriteInventory([]byte("first"))
	check(t, err)
	equal(t, same, path)
	later, err := run.WriteInventory([]byte("second"))
	check(t, err)
	equal(t, filepath.Base(later), "inventory-2.yaml")
	equal(t, read(t, later), "second")
	info, err := os.Stat(path)
	check(t, err)
	equal(t, info.Mode(), 0o444)
	equal(t, read(t, path), "first")
}

func TestARecreatedMachineKeepsNothingOfTheOldOne(t *testing.T) {
	d := newLab(t)
	old, err := d.Keys("web")
	check(t, errors.Join(err, d.SaveDestroyHooks(DestroyHooks{Machine: "web", Hooks: []Hook{{Name: "revoke"}}})))
	check(t, d.CreateMachine(Machine{Spec: model.Spec{Name: "web", UUID: "second"}}))
	keys, err := d.Keys("web")
	check(t, err)
	distinct := map[string]bool{old.Client.Public(): true, old.Host.Public(): true, keys.Client.Public(): true, keys.Host.Public(): true}
	equal(t, len(distinct), 4)
	equal(t, read(t, d.KnownHostsFile("web")), "* "+keys.Host.Public()+"\n")
	equal(t, d.DestroyHooks("web"), DestroyHooks{})
}

func TestOwedHooksOutliveTheirMachineAndGoWithTheLastOne(t *testing.T) {
	d := newLab(t)
	first := DestroyHooks{Format: Format, Machine: "web", UUID: "first", Hooks: []Hook{{Name: "revoke"}}}
	second := DestroyHooks{Format: Format, Machine: "web", UUID: "second", Hooks: []Hook{{Name: "notify"}}}
	owes := func(err error, want ...DestroyHooks) {
		t.Helper()
		got, readErr := d.PendingHooks()
		check(t, errors.Join(err, readErr))
		equal(t, got, want)
	}
	write(t, filepath.Join(d.pendingDir(), ".first.json123"), "{")
	owes(errors.Join(d.SavePendingHooks(first), d.SavePendingHooks(second), d.RemoveMachine("web"), d.Forget()), first, second)
	first.Hooks = nil
	owes(d.SavePendingHooks(first), second)
	owes(d.ForgetPendingHooks())
}

func TestTheRuntimeFolderMustBeTheUsersAlone(t *testing.T) {
	dir := t.TempDir()
	open := func(name string) (Runtime, error) {
		return OpenRuntime(func(string) string { return filepath.Join(dir, name) })
	}
	for range 2 {
		runtime, err := open("own")
		check(t, err)
		equal(t, string(runtime), filepath.Join(dir, "own"))
	}
	write(t, filepath.Join(dir, "file"), "")
	check(t, os.Symlink("own", filepath.Join(dir, "link")))
	for name, mode := range map[string]fs.FileMode{"group": 0o750, "others": 0o701} {
		check(t, errors.Join(os.Mkdir(filepath.Join(dir, name), mode), os.Chmod(filepath.Join(dir, name), mode)))
	}
	for _, name := range []string{"file", "link", "group", "others"} {
		if _, err := open(name); !strings.Contains(fmt.Sprint(err), "is not a folder that only you can open") {
			t.Errorf("%s gave %v", name, err)
		}
	}
}
