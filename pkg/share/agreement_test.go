package share

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"time"

	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
	"mctl/pkg/testenv"
)

func TestAGuestThatGoesBackInTimeDoesNotTakeTheHostAlong(t *testing.T) {
	testenv.Slow(t)
	for by, known := range map[string]bool{"by mctl": true, "by hand": false} {
		t.Run(by, func(t *testing.T) {
			s := plainSharing(t)
			plant(t, s.host, "conf=1", "keep=1", "state=1", "gone=1")
			s.sync()
			shell(t, s.a, "echo -n experiment >conf; rm keep; echo -n 1 >pid; echo -n 2 >state")
			goBack := s.snapshot()
			s.sync()
			shell(t, s.host, "echo -n 1 | tee conf >keep; rm pid gone; echo -n 3 >state; echo -n 1 >later")
			s.sync()
			for range 2 {
				if goBack(); known {
					s.members[0].restored = now()
				}
				s.agree("conf=1", "keep=1", "state=3", "later=1")
				s.hasKept("-from-a", "conf=experiment", "pid=1", "state=2")
			}
		})
	}
}

func TestWhatAGuestWritesAfterARestoreIsNewButTheRestoreDoesNotTakeIt(t *testing.T) {
	testenv.Slow(t)
	s := plainSharing(t)
	plant(t, s.host, "f=1", "g=1")
	s.sync()
	goBack := s.snapshot()
	plant(t, s.host, "g=2")
	s.sync()
	goBack()
	s.members[0].restored = now()
	plant(t, s.a, "f=a", "new=a")
	s.syncAs(SendOnly)
	holds(t, s.host, "f=1", "g=2")
	s.agree("f=a", "g=2", "new=a")
}

// remake gives guest a's files to a new machine, as an image or a checkpoint does.
func (s *sharing) remake(fromCheckpoint bool) {
	m := &s.members[0]
	m.uuid, m.created, m.fromCheckpoint, m.dir = "later", now(), fromCheckpoint, s.t.TempDir()
	s.members, s.b = s.members[:1], s.a
}

func TestTheCopyInAnImageChangesNothingInTheCheckoutThatBootsIt(t *testing.T) {
	testenv.Slow(t)
	for image, scrub := range map[string]string{"of the last release": ":", "packaged now": `for file in *; do : >"$file"; done`} {
		t.Run(image, func(t *testing.T) {
			s := plainSharing(t)
			plant(t, s.host, "src/app.c=1", "README=1", "dropped=1")
			s.sync()
			shell(t, s.a, "rm -r src; echo -n author >README; echo -n author >scratch")
			shell(t, s.members[0].ledgers, scrub)
			check(t, os.Remove(s.host+"/dropped"))
			s.remake(false)
			plant(t, s.a, "from-hook=1")
			s.agree("src/app.c=1", "README=1", "from-hook=1")
		})
	}
}

func TestAnImagesOwnFilesComeHomeUnlessTheHostHasOthers(t *testing.T) {
	s := plainSharing(t)
	plant(t, s.host, "index=host")
	plant(t, s.a, "index=image", "only=image")
	s.remake(false)
	s.agree("index=host", "only=image")
	s.hasKept("-from-a", "index=image")
}

func TestAFolderThatIsNoLongerSharedChangesNothingOnTheHost(t *testing.T) {
	s := plainSharing(t)
	plant(t, s.host, "f=0", "g=0", "same=0")
	s.sync()
	shell(t, s.a, "rm f; echo -n a | tee g >new")
	s.members[0].former = true
	s.syncAs(Final)
	holds(t, s.host, "f=0", "g=0", "same=0")
	s.hasKept("-from-a", "g=a", "new=a")
	s.told(noLongerShared)
}

func TestAGuestFromACheckpointBringsItsStepsFilesToAFreshCheckoutOnce(t *testing.T) {
	s := plainSharing(t)
	plant(t, s.host, ".git/HEAD=1", ".git/old=1", "source=1", "dropped/since=1")
	s.sync()
	plant(t, s.a, "out/ticket=1")
	s.sync()
	shell(t, s.host, "rm -r out .git/old dropped; echo -n 2 >.git/HEAD")
	s.remake(true)
	*s.messages = nil
	s.agree(".git/HEAD=2", "out/ticket=1", "source=1")
	s.told()
	shell(t, s.host, "rm -rf out")
	s.agree(".git/HEAD=2", "source=1")
}

func TestTheHostsEditDoesNotComeBackAsTheGuestsAfterAKill(t *testing.T) {
	testenv.Slow(t)
	s := plainSharing(t)
	plant(t, s.host, "f=1", "g=1")
	s.agree("f=1", "g=1")
	shell(t, s.host, "echo -n 2 >f; echo -n 2 >new; rm g")
	run := s.members[0].shell
	s.members[0].shell = func(ctx context.Context, c ssh.Command) error {
		if err := run(ctx, c); c.Stdin == nil {
			return err
		}
		return os.ErrClosed // once the files are there
	}
	failsWith(t, s.try(), "a: sharing")
	s.members[0].shell = run
	shell(t, s.host, "echo -n 1 | tee f >g; rm new")
	s.agree("f=1", "g=1")
	s.told()
}

func TestASharedFolderOfTheLastReleaseCarriesOn(t *testing.T) {
	s := plainSharing(t)
	s.members, s.b = s.members[:1], s.a
	plant(t, s.host, "same=0", "ours=host", "theirs=0", "removed=0")
	plant(t, s.a, "same=0", "ours=0", "theirs=a", "new=a", "Makefile=refused")
	id, err := exec.Command("stat", "-c", "%i %W", s.a).Output()
	check(t, err)
	var ledger bytes.Buffer
	text := gzip.NewWriter(&ledger)
	fmt.Fprintf(text, "mctl ledger 1 %q %q\n\"Makefile\" 0 0 \"\" \"g\" \"\" true\n", "a", bytes.TrimSpace(id))
	for name := range strings.FieldsSeq("same ours theirs removed") {
		sum := sha256.Sum256([]byte("0"))
		fmt.Fprintf(text, "%q 102 644 \"%x\" \"g\" \"h\" false\n", name, sum[:16])
	}
	check(t, text.Close())
	check(t, os.WriteFile(plant(t, s.members[0].ledgers, "./")+"/shared-"+shortDigest(s.a), ledger.Bytes(), 0o600))
	s.sync()
	holds(t, s.host, "same=0", "ours=host", "theirs=a", "new=a")
	holds(t, s.a, "same=0", "ours=host", "theirs=a", "new=a", "Makefile=refused")
	s.hasKept("-from-a", "Makefile=refused")
}

func TestTheStoredFormatsOfASharedFolderOpen(t *testing.T) {
	t.Parallel()
	read := func(name string) ledger {
		data, err := os.ReadFile("../../testdata/" + name)
		check(t, err)
		l, err := readLedger(bytes.NewReader(data))
		check(t, err)
		return l
	}
	script, folderVersion := version{kindFile, 0o755, "00112233445566778899aabbccddeeff"}, version{kind: kindFolder}
	want := ledger{heading: heading{Machine: "life", Folder: "12 0"}, entries: map[string]ledgerEntry{"bin": {agreed: folderVersion}, "bin/caf\xe9": {agreed: script}}}
	if got := read("shared-v1/ledger.gz"); !reflect.DeepEqual(got, want) {
		t.Errorf("version 1 is %+v", got)
	}
	restored := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	want.mark, want.Restored, want.GuestSum, want.HostSum, want.Entries = "MARK", restored, 1, 2, 3
	want.entries["bin/caf\xe9"] = ledgerEntry{script, 0xa, 0xb, writtenByGuest, nil}
	want.entries["out"] = ledgerEntry{pending: &intent{version{kindLink, 0, "bin"}, true, "/staged"}}
	if got := read("shared-v2/folder.ledger"); !reflect.DeepEqual(got, want) {
		t.Errorf("version 2 is %+v", got)
	}
	var text bytes.Buffer
	check(t, want.write(&text))
	if got, err := readLedger(&text); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("once written, it is %+v: %v", got, err)
	}
	_, err := readLedger(strings.NewReader("mctl ledger 3 MARK\n"))
	failsWith(t, err, "upgrade mctl")

	authors, err := loadAuthors("../../testdata/shared-v1/authors.json", "")
	check(t, err)
	if !authors.isOthers("/lab/bin/run", script) {
		t.Errorf("the authors are %+v", authors.stored)
	}

	l := Lab{File: &machinefile.Lab{Dir: "/lab"}, State: state.At(t.TempDir())}
	check(t, os.CopyFS(l.State.SharedDir("a"), os.DirFS("../../testdata/shared-v2")))
	var machine state.Machine
	machine.Name, machine.UUID = "a", "life"
	rec, err := l.readRecord(machine)
	if err != nil || !reflect.DeepEqual(rec, record{1, "life", []folder{{"/lab", "/vagrant", []string{"*.log"}, []string{"data"}}}, []string{"/lab/site.yml"}, restored.Add(time.Hour), restored}) {
		t.Errorf("the record is %+v: %v", rec, err)
	}
}
