package copy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// A sync starts after quietFor without changes, or after busyLimit of continuous changes.
	quietFor, busyLimit = 200 * time.Millisecond, 2 * time.Second
	// A failed sync is retried even without a change, at growing intervals.
	firstRetry, lastRetry = 2 * time.Second, time.Minute
)

// Watch calls sync, and again after each burst of changes under the folder, until ctx ends. sync
// reports whether it succeeded. exclude holds rsync's patterns. Watch fails only if the host has no
// inotify watches left.
func Watch(ctx context.Context, folder string, exclude []string, sync func() bool) error {
	for pause := firstRetry; ctx.Err() == nil; {
		// A new watcher is made before each sync. The sync itself finds all earlier changes, so there is no
		// need to track folders that were added or moved.
		t, err := watchTree(folder, exclude)
		if err != nil {
			return fmt.Errorf("cannot watch %s: %w\n  Exclude large folders, or raise the sysctls fs.inotify.max_user_watches and max_user_instances.", folder, err)
		}
		var retry <-chan time.Time
		if sync() {
			pause = firstRetry
		} else {
			retry = time.After(pause)
			pause = min(2*pause, lastRetry)
		}
		t.awaitChanges(ctx, retry)
		_ = t.watcher.Close()
	}
	return context.Cause(ctx)
}

// A tree is a folder, and the folders in it, under watch.
type tree struct {
	watcher *fsnotify.Watcher
	root    string
	exclude Excludes
}

func watchTree(folder string, exclude []string) (tree, error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return tree{}, err
	}
	t := tree{watcher, folder, ParseExcludes(exclude)}
	// The slash makes the walk follow a root that is a link. Unreadable or missing folders are left for
	// the sync to report.
	err = filepath.WalkDir(folder+"/", func(name string, entry fs.DirEntry, _ error) error {
		switch {
		case entry == nil || !entry.IsDir():
			return nil
		case t.ignores(name, true):
			return fs.SkipDir
		}
		if err := watcher.Add(name); errors.Is(err, syscall.ENOSPC) {
			return errors.New("the host has no inotify watches left")
		}
		return nil
	})
	if err != nil {
		_ = watcher.Close()
	}
	return t, err
}

func (t tree) ignores(name string, isFolder bool) bool {
	inside, err := filepath.Rel(t.root, name)
	return err == nil && inside != "." && isExcluded(t.exclude, inside, isFolder)
}

// awaitChanges returns after a burst of changes, at retry, or when ctx ends.
func (t tree) awaitChanges(ctx context.Context, retry <-chan time.Time) {
	var quiet, overdue <-chan time.Time
	for {
		select {
		case change := <-t.watcher.Events:
			if t.ignores(change.Name, false) && t.ignores(change.Name, true) { // it may be gone, so its type is not known
				continue
			}
		case <-t.watcher.Errors: // events were lost, but the next sync finds the changes
		case <-quiet:
			return
		case <-overdue:
			return
		case <-retry:
			return
		case <-ctx.Done():
			return
		}
		quiet = time.After(quietFor)
		if overdue == nil {
			overdue = time.After(busyLimit)
		}
	}
}
