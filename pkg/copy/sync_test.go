package copy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"mctl/pkg/machinefile"
	"mctl/pkg/ssh/sshtest"
)

// eachGuest runs a test on a guest with GNU's programs, and on one with BusyBox. Neither has rsync.
func eachGuest(t *testing.T, test func(*testing.T, *syncer)) {
	t.Parallel()
	for name, tools := range map[string]string{"GNU": "/usr/bin/%s", "BusyBox": "/bin/busybox"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bin, home := t.TempDir(), t.TempDir()
			for _, tool := range strings.Fields("sh chmod chown find id md5sum mkdir mv rm rmdir stat tar xargs") {
				program := strings.Replace(tools, "%s", tool, 1)
				_, err := os.Stat(program)
				check(t, errors.Join(err, os.Symlink(program, filepath.Join(bin, tool))))
			}
			server := sshtest.New(t, "SetEnv HOME="+home+" PATH="+bin)
			check(t, os.Symlink(server.Bin+"/sudo", bin+"/sudo"))
			test(t, &syncer{
				T: t, guest: Guest{Client: server.Client(), User: server.Endpoint.User}, home: home, bin: bin,
				Sync: machinefile.Sync{From: plant(t, t.TempDir()+"/"+awkward, "app/") + "/app", To: home + "/srv/" + awkward},
			})
		})
	}
}

// A syncer syncs one folder to an sshd on this host. It must never be given a folder that the test has not made.
type syncer struct {
	*testing.T
	machinefile.Sync
	guest     Guest
	others    []machinefile.Sync
	home, bin string
}

func (s *syncer) try() ([]string, error) { return s.guest.Sync(s.Context(), s.Sync, s.others) }

func (s *syncer) sync() (leftOut []string) {
	s.Helper()
	leftOut, err := s.try()
	check(s.T, err)
	return leftOut
}

func TestSyncDeletesOnlyWhenAskedAndNeverWhatIsExcluded(t *testing.T) {
	eachGuest(t, func(t *testing.T, folder *syncer) {
		folder.Exclude = []string{"build/", "+ keep.log", "*.log"}
		folder.others = []machinefile.Sync{folder.Sync, {To: folder.To + "/mnt/[x]"}}
		sent := []string{"run*=1", "ln->run", "empty/", "keep.log=1"}
		plant(t, plant(t, folder.From, sent...), "build/host=1", "host.log=1")
		folder.sync()
		holds(t, folder.To, sent...)

		spared := append([]string{"build/guest=1", "old/guest.log=1", "mnt/[x]/inner=1"}, sent...)
		plant(t, plant(t, folder.To, spared[:3]...), "old/stray=1")
		folder.sync()
		holds(t, folder.To, append([]string{"old/stray=1"}, spared...)...)

		folder.Delete = true
		folder.sync()
		holds(t, folder.To, spared...)
	})
}

func TestSyncLeavesASharedFolderInsideItToItsOwnExchange(t *testing.T) {
	eachGuest(t, func(t *testing.T, folder *syncer) {
		folder.others = []machinefile.Sync{folder.Sync, {To: folder.To + "/data", Type: machinefile.Shared}}
		plant(t, folder.From, "code=1", "data/log=older")
		plant(t, folder.To, "data/log=new")
		folder.sync()
		holds(t, folder.To, "code=1", "data/log=new")
	})
}

func TestSyncNeverSendsMctlState(t *testing.T) {
	eachGuest(t, func(t *testing.T, folder *syncer) {
		folder.Exclude = []string{"!", "+ .mctl/***", "+ *"}
		plant(t, folder.From, "a=1", ".mctl/key=secret", "sub/.mctl/key=secret")
		folder.sync()
		holds(t, folder.To, "a=1", "sub/")

		folder.From += "/.mctl"
		_, err := folder.try()
		failsWith(t, err, "never goes to a guest")
	})
}

func TestSyncSeesAnEditWithinTheSameSecond(t *testing.T) {
	eachGuest(t, func(t *testing.T, folder *syncer) {
		for i, entry := range []string{"f=1", "f=2"} {
			when := time.Unix(1e9, int64(i)*1e8)
			check(t, os.Chtimes(plant(t, folder.From, entry)+"/f", when, when))
			folder.sync()
			holds(t, folder.To, entry)
		}
	})
}

func TestSyncKeepsNamesModesAndTimesAndReplacesWhatChangedItsKind(t *testing.T) {
	eachGuest(t, func(t *testing.T, folder *syncer) {
		folder.Delete = true
		odd := []string{"two\nlines=1", "-rf=1", `back\#101slash=1`, "caf\xe9=1", "日本/" + strings.Repeat("long ", 30) + "=1"}
		plant(t, folder.From, append(odd, "was-file/inner=1", "was-folder=1", "was-link/inner=1")...)
		outside := t.TempDir()
		plant(t, folder.To, "was-file=0", "was-folder/inner=0", "was-link->"+outside, "stray\nname=0")
		when := time.Unix(1e9, 0)
		check(t, errors.Join(os.Chtimes(folder.From+"/-rf", when, when), os.Chmod(folder.From+"/-rf", 0o640), os.Chmod(folder.From, 0o750)))
		folder.sync()
		holds(t, folder.To, append(odd, "was-file/inner=1", "was-folder=1", "was-link/inner=1")...)
		holds(t, outside)
		info, err := os.Stat(folder.To + "/-rf")
		check(t, err)
		if info.Mode() != 0o640 || !info.ModTime().Equal(when) || mode(t, folder.To) != 0o750 {
			t.Errorf("a file has %v and %v, and the folder %v", info.Mode(), info.ModTime(), mode(t, folder.To))
		}

		// What has the same size and time is not sent again.
		plant(t, folder.To, "-rf=2")
		check(t, os.Chtimes(folder.To+"/-rf", when, when))
		folder.sync()
		if text, _ := os.ReadFile(folder.To + "/-rf"); string(text) != "2" {
			t.Error("an unchanged file was sent again")
		}
	})
}

func TestSyncSendsNothingThatIsUnchanged(t *testing.T) {
	eachGuest(t, func(t *testing.T, folder *syncer) {
		plant(t, folder.From, "a=1", "deep/er/b*=2")
		check(t, os.Chtimes(folder.From+"/a", time.Time{}, time.Unix(1e9, 5e8)))
		folder.sync()
		check(t, os.Chmod(folder.From+"/a", 0o666))
		todo, err := folder.guest.sync(t.Context(), folder.Sync, nil, nil)
		check(t, err)
		if len(todo.send) > 0 || mode(t, folder.To+"/a") != 0o666 {
			t.Errorf("it sent %v, and the mode is %v", todo.send, mode(t, folder.To+"/a"))
		}
	})
}

func TestSyncToTheHomeLeavesTheWayIn(t *testing.T) {
	eachGuest(t, func(t *testing.T, folder *syncer) {
		folder.To, folder.Delete = plant(t, t.TempDir(), "home->"+folder.home)+"/home", true
		plant(t, folder.home, ".ssh/authorized_keys=mctl", ".ssh/known_hosts=1", "stray/file=1")
		check(t, errors.Join(os.Chmod(folder.home, 0o700), os.Chmod(folder.home+"/.ssh", 0o700)))
		check(t, os.Chmod(plant(t, folder.From, "f=1"), 0o777))
		folder.sync()
		holds(t, folder.home, "f=1", ".ssh/authorized_keys=mctl", ".ssh/known_hosts=1")

		plant(t, folder.From, ".ssh/authorized_keys=mine", ".ssh/config=1")
		leftOut := folder.sync()
		holds(t, folder.home, "f=1", ".ssh/authorized_keys=mctl", ".ssh/known_hosts=1", ".ssh/config=1")
		if len(leftOut) != 1 || mode(t, folder.home) != 0o700 || mode(t, folder.home+"/.ssh") != 0o700 {
			t.Errorf("it left out %q, and the modes are %v and %v", leftOut, mode(t, folder.home), mode(t, folder.home+"/.ssh"))
		}

		check(t, os.RemoveAll(folder.From+"/.ssh"))
		plant(t, folder.From, ".ssh->elsewhere")
		_, err := folder.try()
		failsWith(t, err, "needs to let mctl log in")
	})
}

func TestSyncWorksWithoutSudo(t *testing.T) {
	eachGuest(t, func(t *testing.T, folder *syncer) {
		folder.guest.User = "not-root"
		check(t, errors.Join(os.Remove(folder.bin+"/sudo"), os.Chmod(plant(t, folder.From, "f=1")+"/f", 0o666)))
		folder.sync()
		if holds(t, folder.To, "f=1"); mode(t, folder.To+"/f") != 0o666 {
			t.Errorf("the mode is %v", mode(t, folder.To+"/f"))
		}
	})
}

// compare returns the changes of a sync of names, of which a folder's ends in a slash, to a guest that exists only as values.
func compare(t *testing.T, to string, present map[string]guestFile, names ...string) (changes, error) {
	c := comparison{present: present, destination: destination{Guest: Guest{Privileged: true}, path: to, user: owner{1000, 1000}, sshFolders: []string{"/home/me/.ssh"}}}
	for _, name := range names {
		name, isFolder := strings.CutSuffix(name, "/")
		file := &fstest.MapFile{Mode: 0o664, ModTime: time.Unix(1e9, 0)}
		if isFolder {
			file.Mode = fs.ModeDir | 0o775
		}
		info, err := fstest.MapFS{"f": file}.Stat("f")
		check(t, err)
		c.files = append(c.files, hostFile{name, name, info})
	}
	return c.changes()
}

func owners(c changes) (all string) {
	for _, e := range c.send {
		all += fmt.Sprintf("%s:%d ", e.name, e.owner.uid)
	}
	return all
}

func TestSyncKeepsTheOwnersThatAStepHasSet(t *testing.T) {
	www := owner{33, 33}
	present := map[string]guestFile{".": {mode: fs.ModeDir}, "storage": {mode: fs.ModeDir, owner: www}, "config": {owner: www}}
	got, err := compare(t, "/srv/app", present, "./", "config", "new", "storage/", "storage/new/", "storage/new/file")
	check(t, err)
	if want := "config:33 new:1000 storage/new:33 storage/new/file:33 "; owners(got) != want || !got.takeFolder {
		t.Errorf("got %q and %v, want %q and true", owners(got), got.takeFolder, want)
	}
}

func TestSyncLeavesTheSystemsFoldersAndAccountsAlone(t *testing.T) {
	folder := guestFile{mode: fs.ModeDir | 0o755}
	present := map[string]guestFile{".": folder, "ssh": folder, "sudoers.d": folder, "passwd": {}}
	got, err := compare(t, "/etc", present, "./", "passwd", "ssh/", "ssh/ssh_host_ed25519_key", "sudoers.d/", "sudoers.d/app")
	check(t, err)
	if owners(got) != "sudoers.d/app:0 " || got.takeFolder || len(got.modes) > 0 || len(got.leftOut) != 2 {
		t.Errorf("got %+v", got)
	}
	for to, want := range map[string]bool{"/": true, "/etc": true, "/usr/lib": true, "/var": true, "/etc/nginx": false, "/usr/local/bin": false, "/var/www": false, "/et": false} {
		if got := (destination{path: to}).isSystemFolder("."); got != want {
			t.Errorf("%s is a system folder: %v", to, got)
		}
	}
}
