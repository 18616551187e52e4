package lab

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"mctl/pkg/engine"
	"mctl/pkg/machinefile"
	"mctl/pkg/state"
)

// mayHold reports whether the lab with that label can still be used or destroyed
// from dir. A folder that cannot be read may hold anything.
func mayHold(dir string, lab engine.Label) bool {
	if dir == "" {
		return false
	}
	record, err := state.At(dir).Instance(lab.Instance).Lab()
	if err != nil || record.ID != "" {
		return record.ID == lab.ID || (err != nil && !errors.Is(err, syscall.ENOTDIR))
	}
	// Without its state, a lab is still found by its machinefile's folder. Nobody would look for a named
	// instance there, as after a CI job's `git clean`.
	if lab.Instance != "" {
		return false
	}
	file, err := machinefile.Find(dir)
	if err != nil {
		return !errors.Is(err, machinefile.ErrNotFound) && !errors.Is(err, fs.ErrNotExist)
	}
	return filepath.Dir(file) == dir
}

// findMoved looks for the lab with that label in and below roots, the nearest
// folders first, and gives up on a root after reach folders. It leaves out hidden
// folders, and with them the trash. Without a find, dir is empty.
func findMoved(lab engine.Label, reach int, roots ...string) (dir string, cutShort bool) {
	for _, root := range roots {
		queue := []string{root}
		for i := 0; i < len(queue) && i < reach; i++ {
			entries, _ := os.ReadDir(queue[i])
			for _, entry := range entries {
				if entry.Name() == state.Folder {
					if record, _ := state.At(queue[i]).Instance(lab.Instance).Lab(); record.ID == lab.ID {
						return queue[i], false
					}
				} else if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
					queue = append(queue, filepath.Join(queue[i], entry.Name()))
				}
			}
		}
		cutShort = cutShort || len(queue) > reach
	}
	return "", cutShort
}
