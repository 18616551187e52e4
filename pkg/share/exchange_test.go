package share

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"mctl/pkg/ssh"
	"mctl/pkg/ssh/sshtest"
	"mctl/pkg/testenv"
)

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
	s.members = s.members[:1]
	run, sessions := s.members[0].shell, 0
	s.members[0].shell = func(ctx context.Context, c ssh.Command) error { sessions++; return run(ctx, c) }
	sshtest.Eventually(t, "one session is enough", func() bool {
		sessions = 0
		s.sync()
		return sessions == 1
	})
}

func TestManyFilesGoBothWays(t *testing.T) {
	testenv.Slow(t)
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
	testenv.Slow(t)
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
	testenv.Slow(t)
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
			run, sessions := s.members[0].shell, 0
			s.members[0].shell = func(ctx context.Context, c ssh.Command) error {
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
	testenv.Slow(t)
	for cut := 1; cut <= 4; cut++ {
		t.Run(fmt.Sprint("before session ", cut), func(t *testing.T) {
			s := plainSharing(t)
			plant(t, s.host, "f=0", "g=0", "x=0", "y=0")
			s.sync()
			shell(t, s.a, "echo -n a >f; rm x")
			shell(t, s.host, "echo -n host >g; rm y")
			run, sessions := s.members[0].shell, 0
			s.members[0].shell = func(ctx context.Context, c ssh.Command) error {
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
		shell(t, s.members[0].ledgers, `for file in *; do truncate -s 20 "$file"; done`)
		check(t, os.Remove(s.a+"/f"))
		s.agree("f=1", "d/g=2")
	})
}

func TestAGuestThatIsAboutToGoLeavesItsVersionBesideTheHosts(t *testing.T) {
	s := plainSharing(t)
	s.sync()
	plant(t, s.a, "f=a", "new=a", "d/x=a")
	plant(t, s.b, "f=b")
	plant(t, s.host, "f=host", "f.from-b=earlier", "d=file")
	s.mode = Final
	for range 2 {
		s.sync()
		holds(t, s.host, "f=host", "f.from-a=a", "f.from-b=earlier", "f.from-b-2=b", "new=a", "d=file", "d.from-a/x=a")
	}
	s.told(`is kept as "f.from-a"`)
}

func TestWhatIsExcludedOrSyncedOtherwiseStaysOnItsSide(t *testing.T) {
	eachSharing(t, func(t *testing.T, s *sharing) {
		s.members[0].Exclude = []string{"node_modules/", "+ keep.log", "*.log"}
		s.members[0].Nested = []string{"mnt/[x]"}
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
	s.members[1].From = plant(t, s.host, "data/") + "/data"
	s.sync()
	plant(t, s.a, "data/f=a")
	plant(t, s.b, "g=b")
	s.sync()
	holds(t, s.a, "data/f=a", "data/g=b")
	holds(t, s.b, "f=a", "g=b")
}

func TestEveryNameThatLinuxAllowsArrives(t *testing.T) {
	eachSharing(t, func(t *testing.T, s *sharing) {
		s.sync()
		all := []string{`a\nb=1`, `\101=2`, `c\\d=3`, `tail\=4`, "-T=5", "@list=6", "a|b|c=7", " =8", "\n=9", "end/\n=10", "[*?]=11", "h:x=12", ".mctl-notes=13", "\x01\xff=14", strings.Repeat("n", 255) + "=15"}
		plant(t, s.a, all...)
		s.agree(all...)
		shell(t, s.host, "find . -mindepth 1 -delete")
		s.agree()
	})
}

func TestAFileThatFailsIsNamedAndHoldsBackNoOther(t *testing.T) {
	testenv.Slow(t)
	for what, fault := range map[string]struct{ program, script, message string }{
		"the guest cannot read it": {"tar", `exec /usr/bin/tar --exclude ./bad "$@"`, `/bad" cannot be read in the guest`},
		"the guest cannot write it": {
			"mv", `for a; do shift; [ "$a" = ./bad ] || set -- "$@" "$a"; done; exec /usr/bin/mv "$@"`, `/bad" cannot be changed in the guest`,
		},
		"the guest has no room": {"stat", `[ "$1" != -f ] || { echo 3 4096; exit; }; exec /usr/bin/stat "$@"`, `/bad" does not fit on the guest's disk`},
	} {
		t.Run(what, func(t *testing.T) {
			s := plainSharing(t)
			s.members = s.members[:1]
			s.sync()
			from, to, bad := s.host, s.a, "bad="+strings.Repeat("x", 20000)
			if fault.program == "tar" {
				from, to = to, from
			}
			plant(t, from, "a=1", bad, "z=2")
			s.program(fault.program, fault.script)
			failsWith(t, s.try(), fault.message)
			holds(t, to, "a=1", "z=2")
			s.program(fault.program, `exec /usr/bin/`+fault.program+` "$@"`)
			s.sync()
			holds(t, from, "a=1", bad, "z=2")
			holds(t, to, "a=1", bad, "z=2")
		})
	}
}

func TestAFileThatTheHostCannotTakeIsNamedAndStaysInTheGuest(t *testing.T) {
	s := plainSharing(t)
	s.members = s.members[:1]
	plant(t, s.host, "work=host")
	s.sync()
	plant(t, s.labDir, ".mctl/replaced=not a folder")
	plant(t, s.a, "work=a", "new=a")
	s.mode = Final
	result, err := s.run(t.Context())
	failsWith(t, err, `/work" cannot be written on this host`)
	if fmt.Sprint(result.Failed) != "[a]" {
		t.Errorf("failed: %v", result.Failed)
	}
	holds(t, s.host, "work=host", "new=a")
	holds(t, s.a, "work=a", "new=a")
}

func TestAFileThatKeepsChangingOnTheHostIsSentAsItIs(t *testing.T) {
	s := plainSharing(t)
	s.members, s.b = s.members[:1], s.a
	s.sync()
	plant(t, s.host, "log=0")
	run, writes := s.members[0].shell, 0
	s.members[0].shell = func(ctx context.Context, c ssh.Command) error {
		writes++
		plant(t, s.host, fmt.Sprint("log.new=", writes))
		check(t, os.Rename(s.host+"/log.new", s.host+"/log"))
		return run(ctx, c)
	}
	s.sync()
	s.sync()
	s.members[0].shell = run
	s.agree(fmt.Sprint("log=", writes))
	s.told()
}

func TestWhatAMountOrAHeldLinkHidesIsNotRemovedFromTheHost(t *testing.T) {
	s := plainSharing(t)
	plant(t, s.host, "my data/db=1", "moved/f=2")
	s.members = s.members[:1]
	to := t.TempDir() + "/share"
	s.members[0].To = to
	s.sync()
	// A bind mount has the same device as the folder around it.
	shell(t, to, "rm -r 'my data/db' moved; ln -s /srv/moved moved")
	s.program("cat", `[ "$1" = /proc/self/mountinfo ] || exec /bin/cat "$@"; printf '%s\n' '9 1 8:1 /x `+to+`/my\040data rw - ext4 /dev/vda rw'`)
	s.sync()
	plant(t, s.host, "other=3")
	s.sync()
	holds(t, s.host, "my data/db=1", "moved/f=2", "other=3")
}

func TestAListingThatFailsIsNotTakenForRemovals(t *testing.T) {
	s := plainSharing(t)
	plant(t, s.host, "f=1")
	s.sync()
	s.program("find", `/usr/bin/find "$@" | grep -v '/f//'; [ "$1" = / ] || { echo "find: ./f: Input/output error" >&2; exit 1; }`)
	failsWith(t, s.try(), "Input/output error")
	holds(t, s.host, "f=1")
}

func TestInstancesDoNotGetOneAnothersFilesAndLoseNone(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	host, file := plant(t, t.TempDir(), "source=1"), t.TempDir()+"/authors.json"
	labs := map[string]*sharing{"one": newSharing(t, gnu, host), "two": newSharing(t, gnu, host)}
	exchange := func(names ...string) {
		for _, name := range names {
			var err error
			labs[name].authors, err = loadAuthors(file, name)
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
	labs["two"].hasKept(ofHost, "out/token=one")
}

func TestLabsTakeTurnsAtOneFolder(t *testing.T) {
	one := plainSharing(t)
	two := newSharing(t, gnu, one.host)
	two.runtime = one.runtime
	var turn sync.Mutex
	var order []*sharing
	var all sync.WaitGroup
	for name, s := range map[string]*sharing{"one": one, "two": two} {
		s.sync()
		plant(t, s.a, name+"=1")
		run := s.members[0].shell
		s.members[0].shell = func(ctx context.Context, c ssh.Command) error {
			turn.Lock()
			if len(order) == 0 || order[len(order)-1] != s {
				order = append(order, s)
			}
			turn.Unlock()
			return run(ctx, c)
		}
	}
	for _, s := range []*sharing{one, two} {
		all.Go(func() {
			if err := s.try(); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if len(order) != 2 {
		t.Errorf("the labs' sessions alternated %d times", len(order)-1)
	}
	holds(t, one.host, "one=1", "two=1")
}
