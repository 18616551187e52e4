package share

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mctl/pkg/testenv"
)

func TestEveryVersionThatAGuestReplacesOnTheHostIsKept(t *testing.T) {
	testenv.Slow(t)
	for where, parent := range map[string]string{"beside the lab": "", "on another filesystem": "/dev/shm"} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			host, err := os.MkdirTemp(parent, "shared")
			check(t, err)
			defer os.RemoveAll(host)
			s := newSharing(t, gnu, plant(t, host, "work=1", "d/gone*=2", "mode=3", "link->work", "was-file=4"))
			s.sync()
			shell(t, s.a, "echo -n 4 >work; rm d/gone was-file; mkdir was-file; chmod 600 mode; ln -sf mode link")
			s.sync()
			s.told(`"d/gone", "link", "was-file", "work"; this host's version is kept in ` + s.keptDir())
			s.hasKept(ofHost, "work=1", "d/gone*=2", "link->work", "was-file=4")

			shell(t, s.a, "echo -n 5 >work")
			s.sync()
			s.told()
			s.hasKept(rewritten, "work=4")

			shell(t, s.b, "echo -n 6 >work")
			s.agree("work=6", "d/", "mode=3", "link->mode", "was-file/")
			s.hasKept(ofHost, "work=5")
		})
	}
}

func TestKeptCopiesAreBoundedByAgeAndSize(t *testing.T) {
	testenv.Slow(t)
	s := plainSharing(t)
	plant(t, s.host, "f=1")
	s.sync()
	// The files are sparse.
	shell(t, plant(t, s.keptDir(), "./"), `keep() { mkdir "$1"; truncate -s "$2" "$1/file"; touch -d "$3 ago" "$1"; }
		keep 1-expired 1 '8 days'; keep 2-old 1G '3 days'; keep 3-old 1G '2 days'; keep 4-young 500M '2 hours'; keep 5-rewritten 1G '1 hour'`)
	left := func(want string) {
		t.Helper()
		folders, _ := filepath.Glob(s.keptDir() + "/?-*")
		if got := strings.ReplaceAll(strings.Join(folders, " "), s.keptDir()+"/", ""); got != want {
			t.Errorf("%s are left, want %s", got, want)
		}
	}
	s.sync()
	left("2-old 3-old 4-young 5-rewritten")
	plant(t, s.a, "f=2")
	s.sync()
	left("3-old 4-young")
	s.told("removing " + s.keptDir() + "/2-old")

	shell(t, s.keptDir(), "truncate -s 3G 4-young/file")
	plant(t, s.a, "f=3")
	s.sync()
	left("4-young")
}
