package copy

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"testing"

	"mctl/pkg/ssh/sshtest"
)

func TestWatchFollowsNewAndMovedFoldersAndOutlastsAFailure(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	var seen atomic.Pointer[string]
	ctx, interrupt := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() {
		failed := false
		ended <- Watch(ctx, dir, nil, func() bool {
			if !failed {
				failed = true
				return false
			}
			first, _ := os.ReadFile(dir + "/a/b/f")
			second, _ := os.ReadFile(dir + "/moved/b/f")
			seen.Store(new(string(first) + "," + string(second)))
			return true
		})
	}()
	sees := func(want string) {
		t.Helper()
		sshtest.Eventually(t, "a round sees "+want, func() bool { return seen.Load() != nil && *seen.Load() == want })
	}
	sees(",")
	plant(t, dir, "a/b/f=1")
	sees("1,")
	plant(t, dir, "a/b/f=2")
	sees("2,")
	check(t, os.Rename(dir+"/a", dir+"/moved"))
	sees(",2")
	plant(t, dir, "moved/b/f=3")
	sees(",3")
	interrupt()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestWatchSpendsNothingOnWhatIsExcluded(t *testing.T) {
	t.Parallel()
	dir := plant(t, t.TempDir(), ".mctl/runs/", "node_modules/x/", "src/node_modules/", "build/", "src/build/")
	for _, c := range []struct {
		exclude []string
		watches int
	}{
		{nil, 7},
		{[]string{"node_*/", "/build"}, 3},
		{[]string{"+ src/node_modules", "node_modules"}, 5},
	} {
		watched, err := watchTree(dir, c.exclude)
		check(t, err)
		if got := watched.watcher.WatchList(); len(got) != c.watches {
			t.Errorf("with %q it watches %q", c.exclude, got)
		}
		check(t, watched.watcher.Close())
	}
}
