package share

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"mctl/pkg/event"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
	"mctl/pkg/ssh/sshtest"
)

// A sharing is a folder of the host, and its copies a and b on an sshd that stands for two guests.
type sharing struct {
	Exchange
	t          *testing.T
	host, a, b string
	warnings   *[]string
}

// eachSharing runs a test on guests with GNU's tools, and on guests with BusyBox.
func eachSharing(t *testing.T, test func(*testing.T, *sharing)) {
	t.Parallel()
	for name, tools := range map[string]string{"GNU": "/usr/bin/%s", "BusyBox": "/bin/busybox"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bin := t.TempDir()
			for tool := range strings.FieldsSeq("sh cat chown date find id mkdir mv rm rmdir sed stat tar xargs") {
				check(t, os.Symlink(strings.Replace(tools, "%s", tool, 1), filepath.Join(bin, tool)))
			}
			check(t, os.Symlink("/bin/true", bin+"/sync")) // which would wait for all of this host's disks
			server := sshtest.New(t, "SetEnv HOME="+bin+" PATH="+bin)
			check(t, os.Symlink(server.Bin+"/sudo", bin+"/sudo"))
			test(t, newSharing(t, server, plant(t, t.TempDir()+"/"+awkward, "./")))
		})
	}
}

func plainSharing(t *testing.T) *sharing {
	t.Parallel()
	server := sshtest.New(t)
	server.Program("sync", "")
	return newSharing(t, server, t.TempDir())
}

func newSharing(t *testing.T, server *sshtest.Server, host string) *sharing {
	me, err := user.Current()
	check(t, err)
	guests, turn := t.TempDir(), new(sync.Mutex)
	s := &sharing{t: t, host: host, a: guests + "/a/" + awkward, b: guests + "/b/" + awkward, warnings: new([]string)}
	s.Protected = NewProtected(host)
	s.Emit = func(e event.Event) {
		turn.Lock()
		defer turn.Unlock()
		*s.warnings = append(*s.warnings, e.Message)
	}
	for i, to := range []string{s.a, s.b} {
		name := "ab"[i : i+1]
		s.Members = append(s.Members, Member{
			Machine: name, User: me.Username, Life: name, Run: server.Client().Run, ledgers: guests + "/" + name + "/ledgers",
			Folder: machinefile.Sync{From: host, To: to, Type: machinefile.Shared},
		})
	}
	return s
}

func (s *sharing) try() error {
	_, err := s.Run(s.t.Context())
	return err
}

func (s *sharing) sync() {
	s.t.Helper()
	check(s.t, s.try())
}

// agree syncs, and wants the entries on every side, and nothing left to do.
func (s *sharing) agree(entries ...string) {
	s.t.Helper()
	s.sync()
	for _, dir := range []string{s.host, s.a, s.b} {
		holds(s.t, dir, entries...)
	}
	if changed, err := s.Run(s.t.Context()); changed != 0 || err != nil {
		s.t.Errorf("a further exchange changed %d entries: %v", changed, err)
	}
}

// warned wants the texts among the warnings since it was last called, or without texts no warning.
func (s *sharing) warned(texts ...string) {
	s.t.Helper()
	all := strings.Join(*s.warnings, "\n")
	if len(texts) == 0 && all != "" || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(all, text) }) {
		s.t.Errorf("the warnings are %q, want %q", all, texts)
	}
	*s.warnings = nil
}

func shell(t *testing.T, dir, script string) {
	t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
}

func TestWhatAnySideWritesOrRemovesReachesTheOthers(t *testing.T) {
	eachSharing(t, func(t *testing.T, s *sharing) {
		odd := []string{"two\nlines/x=1", "-rf=1", `back\slash $x=1`, "caf\xe9=1", "日本/" + strings.Repeat("long ", 30) + "=1", "ln->../elsewhere"}
		all := append([]string{"run*=1", "old/x=1", "gone=1", "was-file=1", "was-folder/x=1", "empty/"}, odd...)
		plant(t, s.host, all...)
		s.agree(all...)

		shell(t, s.a, `echo -n 2 >run; rm -r old was-file; mkdir -p was-file/sub; echo -n 3 >was-file/sub/y; ln was-file/sub/y hard; ln -s ../../run was-file/sub/up`)
		shell(t, s.b, `rm -r was-folder empty; echo -n 4 >was-folder; mkfifo pipe; mv -- -rf "$(printf 'n\351w\nname')"`)
		shell(t, s.host, `rm gone; echo -n 5 >new`)
		s.sync()
		check(t, os.Remove(s.b+"/pipe"))
		odd[1] = "n\xe9w\nname=1"
		s.agree(append(odd, "run*=2", "was-file/sub/y=3", "hard=3", "was-file/sub/up->../../run", "was-folder=4", "new=5")...)
		s.warned()
	})
}

func TestAChangeThatKeepsSizeAndTimeIsSeen(t *testing.T) {
	eachSharing(t, func(t *testing.T, s *sharing) {
		shell(t, plant(t, s.host, "f=1", "g=2", "h=3"), "touch -d 2020-01-01 f g h")
		s.agree("f=1", "g=2", "h=3")
		shell(t, s.a, "cp -p g f; chmod 600 g")
		shell(t, s.host, "cp -p f h")
		s.agree("f=2", "g=2", "h=1")
		if got := mode(t, s.b+"/g"); got != 0o600 {
			t.Errorf("the mode is %v", got)
		}
	})
}

func TestAnExchangeWithoutChangesOnlyListsTheGuests(t *testing.T) {
	s := plainSharing(t)
	plant(t, s.host, "f=1", "d/g=2")
	s.Members = s.Members[:1]
	run, sessions := s.Members[0].Run, 0
	s.Members[0].Run = func(ctx context.Context, c ssh.Command) error { sessions++; return run(ctx, c) }
	sshtest.Eventually(t, "one session is enough", func() bool {
		sessions = 0
		s.sync()
		return sessions == 1
	})
}

func TestManyFilesGoBothWays(t *testing.T) {
	eachSharing(t, func(t *testing.T, s *sharing) {
		s.sync()
		var all []string
		for i := range 700 { // whose names take more than one command line
			all = append(all, fmt.Sprintf("%0240d=%d", i, i))
		}
		plant(t, s.a, all...)
		s.agree(all...)
	})
}

func TestTwoVersionsOfAFileAreAnErrorAndBothStay(t *testing.T) {
	eachSharing(t, func(t *testing.T, s *sharing) {
		plant(t, s.host, "edited=0", "dir/x=0")
		s.sync()
		plant(t, s.a, "edited=a", "new=a", "same=1", "other=a", "dir/y=a")
		plant(t, s.b, "new=b", "same=1")
		shell(t, s.host, "echo -n host >edited; rm -r dir; echo -n file >dir")
		for range 2 {
			err := s.try()
			failsWith(t, err, `/edited" has different versions on a and the host`)
			failsWith(t, err, `/new" has different versions on a and b`)
			failsWith(t, err, `/dir" has different versions on a and the host`)
			holds(t, s.host, "edited=host", "same=1", "other=a", "dir=file")
			holds(t, s.a, "edited=a", "new=a", "same=1", "other=a", "dir/x=0", "dir/y=a")
		}
		shell(t, s.a, "rm -r new dir")
		shell(t, s.host, "rm edited")
		s.agree("edited=a", "new=b", "same=1", "other=a", "dir=file")
	})
}

func TestAnEditBeatsARemovalAndANewMode(t *testing.T) {
	s := plainSharing(t)
	plant(t, s.host, "f=0", "g=0", "h=0", "d/old=0", "e/old=0")
	s.sync()
	shell(t, s.a, "rm -r f d; echo -n a >g; chmod +x h; echo -n a >e/new")
	shell(t, s.b, "echo -n b >f; echo -n b >h")
	shell(t, s.host, "rm -r g e; echo -n host >d/new")
	s.agree("f=b", "g=a", "h=b", "d/new=host", "e/new=a")
}

func TestAWriteDuringAnExchangeIsNotOverwritten(t *testing.T) {
	for side, session := range map[string]int{"the guest's": 1, "the host's": 2} {
		t.Run(side, func(t *testing.T) {
			s := plainSharing(t)
			plant(t, s.host, "f=0")
			s.agree("f=0")
			early, late := s.host, s.a
			if side == "the host's" {
				early, late = s.a, s.host
			}
			plant(t, early, "f=early")
			run, sessions := s.Members[0].Run, 0
			s.Members[0].Run = func(ctx context.Context, c ssh.Command) error {
				err := run(ctx, c)
				if sessions++; sessions == session {
					plant(t, late, "f=late")
				}
				return err
			}
			failsWith(t, s.try(), "different versions")
			holds(t, early, "f=early")
			holds(t, late, "f=late")
		})
	}
}

func TestAnExchangeThatIsCutOffLosesNothing(t *testing.T) {
	for cut := 1; cut <= 4; cut++ {
		t.Run(fmt.Sprint("before session ", cut), func(t *testing.T) {
			s := plainSharing(t)
			plant(t, s.host, "f=0", "g=0", "x=0", "y=0")
			s.sync()
			shell(t, s.a, "echo -n a >f; rm x")
			shell(t, s.host, "echo -n host >g; rm y")
			run, sessions := s.Members[0].Run, 0
			s.Members[0].Run = func(ctx context.Context, c ssh.Command) error {
				if sessions++; sessions == cut {
					return os.ErrClosed
				}
				return run(ctx, c)
			}
			failsWith(t, s.try(), "a: sharing ")
			s.agree("f=a", "g=host")
		})
	}
}

func TestAGuestThatHasLostItsFolderOrItsLedgerRemovesNothing(t *testing.T) {
	eachSharing(t, func(t *testing.T, s *sharing) {
		plant(t, s.host, "f=1", "d/g=2")
		s.sync()
		check(t, os.RemoveAll(s.a))
		check(t, os.Rename(s.b, s.b+".old"))
		plant(t, s.b, "./")
		s.agree("f=1", "d/g=2")
		shell(t, s.Members[0].ledgers, `for file in *; do truncate -s 60 "$file"; done`)
		check(t, os.Remove(s.a+"/f"))
		s.agree("f=1", "d/g=2")
	})
}

func TestTheHostsOwnFilesAreKeptWhenAGuestReplacesThem(t *testing.T) {
	s := plainSharing(t)
	var err error
	s.Authors, err = LoadAuthors(t.TempDir()+"/authors.json", "")
	check(t, err)
	s.Replaced = plant(t, t.TempDir(), "old/f=0")
	shell(t, s.Replaced, "touch -d '8 days ago' old")
	plant(t, s.host, "work=1", "d/gone=2", "mode=3")
	s.sync()
	shell(t, s.a, "echo -n 4 >work; rm d/gone; chmod 600 mode")
	s.sync()
	s.warned(`"d/gone", "work"; this host's version is kept`)
	shell(t, s.a, "echo -n 5 >work")
	s.agree("work=5", "d/", "mode=3")
	s.warned()
	folders, _ := filepath.Glob(s.Replaced + "/*")
	if len(folders) != 1 {
		t.Fatalf("got %q", folders)
	}
	holds(t, folders[0], "work=1", "d/gone=2")
}

func TestWhatAMountOrARefusedLinkHidesIsNotRemovedFromTheHost(t *testing.T) {
	t.Parallel()
	server := sshtest.New(t)
	server.Program("sync", "")
	s := newSharing(t, server, plant(t, t.TempDir(), "my data/db=1", "moved/f=2"))
	s.Members = s.Members[:1]
	s.Members[0].Folder.To = t.TempDir() + "/share"
	to := s.Members[0].Folder.To
	s.sync()
	// A bind mount has the same device as the folder around it.
	shell(t, to, "rm -r 'my data/db' moved; ln -s /srv/moved moved")
	server.Program("cat", `[ "$1" = /proc/self/mountinfo ] || exec /bin/cat "$@"; printf '%s\n' '9 1 8:1 /x `+to+`/my\040data rw - ext4 /dev/vda rw'`)
	s.sync()
	s.sync()
	holds(t, s.host, "my data/db=1", "moved/f=2")
}

func TestAListingThatFailsIsNotTakenForRemovals(t *testing.T) {
	t.Parallel()
	server := sshtest.New(t)
	server.Program("sync", "")
	s := newSharing(t, server, plant(t, t.TempDir(), "f=1"))
	s.sync()
	server.Program("find", `/usr/bin/find "$@" | grep -v '/f//'; echo "find: ./f: Input/output error" >&2; exit 1`)
	failsWith(t, s.try(), "Input/output error")
	holds(t, s.host, "f=1")
}

// goBack returns a function that puts guest a back to where it is now, as a snapshot or a checkpoint does.
func (s *sharing) goBack() func() {
	saved := s.t.TempDir()
	shell(s.t, s.a, "cp -a . '"+saved+"/files'; cp -a ../ledgers '"+saved+"'")
	return func() {
		shell(s.t, s.a, "find . -mindepth 1 -delete; cp -a '"+saved+"/files/.' .; cp -a '"+saved+"/ledgers' ..")
	}
}

func TestAGuestThatGoesBackInTimeDoesNotTakeTheHostAlong(t *testing.T) {
	s := plainSharing(t)
	plant(t, s.host, "f=old", "gone=1")
	s.sync()
	restore := s.goBack()
	shell(t, s.a, "echo -n new >f; echo -n 1 >later; rm gone")
	s.agree("f=new", "later=1")
	restore()
	s.agree("f=new", "later=1")
}

func TestOnlyARestoredGuestBringsItsFilesToAFreshCheckout(t *testing.T) {
	for restored, want := range map[bool][]string{true: {".git/HEAD=2", "out/ticket=1"}, false: {".git/HEAD=2"}} {
		t.Run(fmt.Sprint(restored), func(t *testing.T) {
			s := plainSharing(t)
			plant(t, s.host, ".git/HEAD=1", ".git/old=1")
			s.sync()
			plant(t, s.a, "out/ticket=1")
			s.sync()
			shell(t, s.host, "rm -r out .git/old; echo -n 2 >.git/HEAD")
			for i := range s.Members {
				s.Members[i].Life, s.Members[i].Restored = "later", restored
			}
			s.agree(want...)
			shell(t, s.host, "rm -rf out")
			s.agree(".git/HEAD=2")
		})
	}
}

func TestAPartingGuestLeavesItsVersionBesideTheHosts(t *testing.T) {
	s := plainSharing(t)
	s.sync()
	plant(t, s.a, "f=a", "new=a", "d/x=a")
	plant(t, s.b, "f=b")
	plant(t, s.host, "f=host", "f.from-b=earlier", "d=file")
	s.Parting = true
	for range 2 {
		s.sync()
		holds(t, s.host, "f=host", "f.from-a=a", "f.from-b=earlier", "f.from-b-2=b", "new=a", "d=file", "d.from-a/x=a")
	}
	s.warned(`is kept as "f.from-a"`)
}

func TestWhatIsExcludedOrSyncedOtherwiseStaysOnItsSide(t *testing.T) {
	eachSharing(t, func(t *testing.T, s *sharing) {
		s.Members[0].Folder.Exclude = []string{"node_modules/", "+ keep.log", "*.log"}
		s.Members[0].Folders = []machinefile.Sync{{To: s.a + "/mnt/[x]"}}
		plant(t, s.host, "node_modules/host=1", "host.log=1", "keep.log=1", "d/x=1", ".mctl/key=secret", "sub/.mctl/key=secret")
		plant(t, s.a, "node_modules/a=1", "d/a.log=1", "mnt/[x]/inner=1")
		s.sync()
		check(t, os.RemoveAll(s.host+"/d"))
		s.sync()
		s.sync()
		holds(t, s.host, "node_modules/host=1", "host.log=1", "keep.log=1", ".mctl/key=secret", "sub/.mctl/key=secret", "mnt/")
		holds(t, s.a, "node_modules/a=1", "keep.log=1", "d/a.log=1", "sub/", "mnt/[x]/inner=1")
		holds(t, s.b, "node_modules/host=1", "host.log=1", "keep.log=1", "sub/", "mnt/")
	})
}

func TestAFolderInsideAnotherPassesFilesToItInOneExchange(t *testing.T) {
	s := plainSharing(t)
	s.Members[1].Folder.From = plant(t, s.host, "data/") + "/data"
	s.sync()
	plant(t, s.a, "data/f=a")
	plant(t, s.b, "g=b")
	s.sync()
	holds(t, s.a, "data/f=a", "data/g=b")
	holds(t, s.b, "f=a", "g=b")
}

func TestInstancesDoNotGetOneAnothersFiles(t *testing.T) {
	t.Parallel()
	server, host, file := sshtest.New(t), plant(t, t.TempDir(), "source=1"), t.TempDir()+"/authors.json"
	server.Program("sync", "")
	labs := map[string]*sharing{"one": newSharing(t, server, host), "two": newSharing(t, server, host)}
	exchange := func(names ...string) {
		for _, name := range names {
			var err error
			labs[name].Authors, err = LoadAuthors(file, name)
			check(t, err)
			labs[name].sync()
		}
	}
	exchange("one", "two")
	plant(t, labs["one"].a, "out/token=one", "only=one")
	plant(t, labs["two"].a, "out/token=two")
	plant(t, host, "source=2")
	exchange("one", "two", "one", "two")
	holds(t, labs["one"].b, "source=2", "out/token=one", "only=one")
	holds(t, labs["two"].b, "source=2", "out/token=two")
	holds(t, host, "source=2", "out/token=two", "only=one")
}

func TestTheStoredFormatsOfASharedFolderOpen(t *testing.T) {
	t.Parallel()
	data, err := os.ReadFile("../../testdata/shared-v1/ledger.gz")
	check(t, err)
	l, err := decodeLedger(data)
	check(t, err)
	script := version{kindFile, 0o755, "00112233445566778899aabbccddeeff"}
	if l.life != "life" || l.folder != "12 0" || len(l.entries) != 3 || l.entries["bin/caf\xe9"] != (ledgerEntry{script, "g", "h", false}) || !l.entries["out"].refused {
		t.Errorf("the ledger is %+v", l)
	}
	authors, err := LoadAuthors("../../testdata/shared-v1/authors.json", "")
	check(t, err)
	if !authors.isOthers("/lab/bin/run", script) {
		t.Errorf("the authors are %+v", authors.stored)
	}
}
