package copy

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mctl/pkg/machinefile"
	"mctl/pkg/ssh/sshtest"
)

// eachGuest runs a test on a guest with rsync, and on two without.
func eachGuest(t *testing.T, test func(*testing.T, *sshtest.Server)) {
	t.Parallel()
	for name, tools := range map[string]string{"rsync": "", "GNU tar": "/usr/bin/%s", "BusyBox": "/bin/busybox"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if tools == "" {
				test(t, sshtest.New(t))
				return
			}
			bin := t.TempDir()
			for _, tool := range strings.Fields("sh chmod env find mkdir mv rm rmdir stat tar xargs") {
				program := strings.Replace(tools, "%s", tool, 1)
				_, err := os.Stat(program)
				check(t, errors.Join(err, os.Symlink(program, filepath.Join(bin, tool))))
			}
			test(t, sshtest.New(t, "SetEnv HOME="+bin+" PATH="+bin))
		})
	}
}

func newRsync(t *testing.T, server *sshtest.Server) (Rsync, machinefile.Sync) {
	here := plant(t, t.TempDir()+"/"+awkward, "app/", "ssh_config="+server.Endpoint.Config("web"))
	rsync := Rsync{Config: here + "/ssh_config", Alias: "web", User: server.Endpoint.User, Environ: []string{"PATH=" + os.Getenv("PATH")}}
	return rsync, machinefile.Sync{From: here + "/app", To: server.Home + "/srv/" + awkward}
}

func TestSyncDeletesOnlyWhenAskedAndNeverWhatIsExcluded(t *testing.T) {
	eachGuest(t, func(t *testing.T, server *sshtest.Server) {
		rsync, folder := newRsync(t, server)
		folder.Exclude = []string{"build/", "+ keep.log", "*.log"}
		rsync.Folders = []machinefile.Sync{folder, {To: folder.To + "/mnt/[x]"}}
		sent := []string{"run*=1", "ln->run", "empty/", "keep.log=1"}
		plant(t, plant(t, folder.From, sent...), "build/host=1", "host.log=1")
		check(t, rsync.Sync(t.Context(), folder))
		holds(t, folder.To, sent...)

		spared := append([]string{"build/guest=1", "old/guest.log=1", "mnt/[x]/inner=1"}, sent...)
		plant(t, plant(t, folder.To, spared[:3]...), "old/stray=1")
		check(t, rsync.Sync(t.Context(), folder))
		holds(t, folder.To, append([]string{"old/stray=1"}, spared...)...)

		folder.Delete = true
		check(t, rsync.Sync(t.Context(), folder))
		holds(t, folder.To, spared...)
	})
}

func TestSyncNeverSendsMctlState(t *testing.T) {
	eachGuest(t, func(t *testing.T, server *sshtest.Server) {
		rsync, folder := newRsync(t, server)
		folder.Exclude = []string{"!", "+ .mctl/***", "+ *"}
		plant(t, folder.From, "a=1", ".mctl/key=secret", "sub/.mctl/key=secret")
		check(t, rsync.Sync(t.Context(), folder))
		holds(t, folder.To, "a=1", "sub/")

		folder.From += "/.mctl"
		failsWith(t, rsync.Sync(t.Context(), folder), "never goes to a guest")
	})
}

func TestSyncSeesAnEditWithinTheSameSecond(t *testing.T) {
	eachGuest(t, func(t *testing.T, server *sshtest.Server) {
		rsync, folder := newRsync(t, server)
		for i, entry := range []string{"f=1", "f=2"} {
			when := time.Unix(1e9, int64(i)*1e8)
			check(t, os.Chtimes(plant(t, folder.From, entry)+"/f", when, when))
			check(t, rsync.Sync(t.Context(), folder))
			holds(t, folder.To, entry)
		}
	})
}

func TestSyncSuitsAnOldRsync(t *testing.T) {
	t.Parallel()
	server := sshtest.New(t)
	rsync, folder := newRsync(t, server)
	server.Program("rsync", `case "$*" in *-@-1* | *modify-window*) echo "rsync: -@: unknown option" >&2; exit 1; esac; exec /usr/bin/rsync "$@"`)
	plant(t, folder.From, "f=1")
	check(t, rsync.Sync(t.Context(), folder))
	holds(t, folder.To, "f=1")
}

func TestSyncKeepsNamesModesAndTimesAndReplacesWhatChangedItsKind(t *testing.T) {
	eachGuest(t, func(t *testing.T, server *sshtest.Server) {
		rsync, folder := newRsync(t, server)
		folder.Delete = true
		odd := []string{"two\nlines=1", "-rf=1", `back\#101slash=1`, "caf\xe9=1", "日本/" + strings.Repeat("long ", 30) + "=1"}
		plant(t, folder.From, append(odd, "was-file/inner=1", "was-folder=1", "was-link/inner=1")...)
		outside := t.TempDir()
		plant(t, folder.To, "was-file=0", "was-folder/inner=0", "was-link->"+outside, "stray\nname=0")
		when := time.Unix(1e9, 0)
		check(t, errors.Join(os.Chtimes(folder.From+"/-rf", when, when), os.Chmod(folder.From+"/-rf", 0o640), os.Chmod(folder.From, 0o750)))
		check(t, rsync.Sync(t.Context(), folder))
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
		check(t, rsync.Sync(t.Context(), folder))
		if text, _ := os.ReadFile(folder.To + "/-rf"); string(text) != "2" {
			t.Error("an unchanged file was sent again")
		}
	})
}
