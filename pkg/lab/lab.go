// Package lab holds the operations on a lab, one to a file.
package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mctl/pkg/event"
	"mctl/pkg/fabric"
	"mctl/pkg/hypervisor"
	"mctl/pkg/machinefile"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

// Options are what every operation needs to know.
type Options struct {
	Dir  string // absolute; where the search for the machinefile begins
	File string // the machinefile, if it was named
	URI  string
	// Command names this process to others that find the lab locked. With Wait,
	// it queues for the lock itself.
	Command  string
	Wait     bool
	Environ  []string
	Terminal *os.File // for prompts; may be nil
	Color    bool
	Emit     event.Sink
}

func (o Options) lookupEnv(name string) (string, bool) {
	for _, entry := range slices.Backward(o.Environ) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value, true
		}
	}
	return "", false
}

// Getenv returns a variable of Environ.
func (o Options) Getenv(name string) string {
	value, _ := o.lookupEnv(name)
	return value
}

// A UsageError says that the request was at fault, and that nothing was changed.
type UsageError struct{ Err error }

func (e UsageError) Error() string { return e.Err.Error() }
func (e UsageError) Unwrap() error { return e.Err }

func usage(err error) error {
	if err == nil {
		return nil
	}
	return UsageError{err}
}

// A Lab is a machinefile, and what exists of it. It serves one operation, from
// one goroutine.
type Lab struct {
	Options
	file *machinefile.Lab
	dir  state.Dir
	// salvaged says that the machinefile could not be read, and file is empty.
	salvaged bool

	// Set by open. While nothing exists and nothing is to be made, hv is nil.
	runtime  state.Runtime
	place    hypervisor.Owner // the part of it that says where the folder is
	record   state.Lab
	hv       *hypervisor.Hypervisor
	fabric   fabric.Fabric
	machines map[string]machine
	unlock   func()
	// adopted says that the lab has lost its state, and was found by its folder.
	adopted bool
}

// Load reads the lab's machinefile. It has no side effects.
func Load(o Options) (*Lab, error) {
	path, err := o.machinefile()
	if err != nil {
		return nil, usage(err)
	}
	file, err := machinefile.Load(path, o.lookupEnv)
	if err != nil {
		return nil, usage(err)
	}
	if err := ssh.CheckPath(file.Dir); err != nil {
		return nil, usage(err)
	}
	return &Lab{Options: o, file: file, dir: state.At(file.Dir)}, nil
}

func (o Options) machinefile() (string, error) {
	switch {
	case filepath.IsAbs(o.File):
		return o.File, nil
	case o.File != "":
		return filepath.Join(o.Dir, o.File), nil
	}
	path, err := machinefile.Find(o.Dir)
	dir, found := state.Find(o.Dir)
	if !found || (err == nil && len(dir) <= len(filepath.Dir(path))) || (err != nil && !errors.Is(err, machinefile.ErrNotFound)) {
		return path, err
	}
	// The nearest lab was made with --file, or has lost its machinefile. Either
	// way, it must not be taken for a lab above it.
	record, err := state.At(dir).Lab()
	return filepath.Join(dir, record.File), err
}

// Salvage is Load for the operations that must reach a lab's machines even when
// its machinefile is broken or gone. All the machines are then leftovers.
func Salvage(o Options) (*Lab, error) {
	l, broken := Load(o)
	if broken == nil {
		return l, nil
	}
	path, err := o.machinefile()
	if err != nil {
		return nil, broken
	}
	dir, _ := filepath.EvalSymlinks(filepath.Dir(path))
	record, _ := state.At(dir).Lab()
	// A mistyped --file must not reach the machines of the folder's real one.
	if record.ID == "" || (o.File != "" && record.File != filepath.Base(path)) {
		return nil, broken
	}
	o.warn("%v\nGoing on with the machines that exist.", broken)
	return &Lab{Options: o, file: &machinefile.Lab{Name: record.Slug, Dir: dir, File: filepath.Join(dir, record.File)}, dir: state.At(dir), salvaged: true}, nil
}

// Close lets go of libvirt and the lock.
func (l *Lab) Close() {
	if l.hv != nil {
		l.hv.Close()
	}
	if l.unlock != nil {
		l.unlock()
	}
}

// Validate checks what Load leaves for later, and returns the machinefile.
func (l *Lab) Validate() (*machinefile.Lab, error) {
	_, err := l.namedAddress()
	return l.file, usage(errors.Join(l.file.CheckFiles(), err))
}

func (o Options) notice(format string, args ...any) {
	o.Emit(event.Event{Kind: event.Notice, Message: fmt.Sprintf(format, args...)})
}

func (o Options) detail(format string, args ...any) {
	o.Emit(event.Event{Kind: event.Detail, Message: fmt.Sprintf(format, args...)})
}

func (o Options) warn(format string, args ...any) {
	o.Emit(event.Event{Kind: event.Warning, Message: fmt.Sprintf(format, args...)})
}

func countMachines(n int) string {
	if n == 1 {
		return "1 machine"
	}
	return fmt.Sprintf("%d machines", n)
}
