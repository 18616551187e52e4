// Package evidence writes what CI uploads: the logs of a lab's machines and runs, and the JUnit report.
// All of it passes through a Mask, and only its owner can read it.
package evidence

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/tasks"
)

// guestLimit bounds the wait for one guest's files.
const guestLimit = 5 * time.Minute

// A Collection says what evidence there is, and where it goes.
type Collection struct {
	Dir  string
	Mask Mask
	// Runs has the folders of the runs to take, the latest first.
	Runs []string
	// Inventory stands in if the latest run has written none, as one without Ansible.
	Inventory []byte
	// Timeline is the path of the log of steps and faults, which need not exist.
	Timeline string
	Machines []string
	Console  func(ctx context.Context, machine string) (string, error)
	// GuestFiles gives take each file of a guest. If it is nil, only the consoles are taken, which is quick.
	GuestFiles func(ctx context.Context, machine string, take func(name string, content io.Reader) error) error
	Emit       event.Sink
}

// Collect writes the evidence in place of any earlier one. What a machine does not yield is a warning.
func (c Collection) Collect(ctx context.Context) error {
	if err := CheckFolder(c.Dir); err != nil {
		return err
	}
	runs, err := openFolder(filepath.Join(c.Dir, runPart))
	if err != nil {
		return err
	}
	defer runs.close()
	machines, err := openFolder(filepath.Join(c.Dir, machinesPart))
	if err != nil {
		return err
	}
	defer machines.close()
	phase := tasks.Phase{Name: "collect", Goal: "collected", Machines: c.Machines, Emit: c.Emit}
	return errors.Join(c.saveRuns(runs), phase.Run(ctx, func(ctx context.Context, machine string, stage func(string)) error {
		stage("collecting")
		// The console comes first, because the wait for a guest's files may be interrupted.
		return errors.Join(c.saveConsole(ctx, machines, machine), c.saveGuestFiles(ctx, machines, machine), ctx.Err())
	}).Err())
}

func (c Collection) saveRuns(to *folder) (failures error) {
	const inventory = "inventory.yaml"
	if timeline, err := os.ReadFile(c.Timeline); err == nil {
		failures = c.save(to, "timeline.log", bytes.NewReader(timeline))
	}
	hasInventory := false
	for i, run := range c.Runs {
		entries, _ := os.ReadDir(run)
		for _, entry := range entries {
			name := entry.Name()
			if i > 0 {
				name = filepath.Join("earlier", filepath.Base(run), name)
			}
			hasInventory = hasInventory || name == inventory
			file, err := os.Open(filepath.Join(run, entry.Name()))
			if err == nil {
				err = errors.Join(c.save(to, name, file), file.Close())
			}
			failures = errors.Join(failures, err)
		}
	}
	if hasInventory {
		return failures
	}
	return errors.Join(failures, c.save(to, inventory, bytes.NewReader(c.Inventory)))
}

func (c Collection) saveConsole(ctx context.Context, to *folder, machine string) error {
	console, err := c.Console(ctx, machine)
	if err != nil {
		console = fmt.Sprintf("mctl could not read the console: %v\n", err)
	}
	return c.save(to, filepath.Join(machine, "console.log"), strings.NewReader(console))
}

// saveGuestFiles fails only if this host does.
func (c Collection) saveGuestFiles(parent context.Context, to *folder, machine string) (unsaved error) {
	if c.GuestFiles == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(parent, guestLimit)
	defer cancel()
	taken := map[string]bool{} // two patterns may match one file
	missing := c.GuestFiles(ctx, machine, func(name string, content io.Reader) error {
		// A secret may be part of a name.
		if name = c.Mask.Text(name); !taken[name] && !isKeyFile(name) {
			taken[name] = true
			unsaved = errors.Join(unsaved, c.save(to, filepath.Join(machine, name), content))
		}
		return nil
	})
	if missing != nil && parent.Err() == nil {
		c.Emit.Warn("%s yields only its console: %v", machine, missing)
		return nil // the failure to save is that of a file that was cut off
	}
	return unsaved
}

// opaqueFormats begin the files whose content a Mask cannot see: xz, zstd, bzip2, lz4, zip, 7z and systemd's journal.
var opaqueFormats = []string{"\xfd7zXZ", "\x28\xb5\x2f\xfd", "BZh9", "\x04\x22\x4d\x18", "PK\x03\x04", "7z\xbc\xaf", "LPKSHHRH"}

func (c Collection) save(to *folder, name string, content io.Reader) error {
	in := bufio.NewReader(content)
	start, _ := in.Peek(8) // the copy meets the error again
	begins := func(magic string) bool { return bytes.HasPrefix(start, []byte(magic)) }
	if c.Mask.hasSecrets() && slices.ContainsFunc(opaqueFormats, begins) {
		c.Emit.Warn("%s is left out, because secrets in its format cannot be masked: collect it uncompressed, or with gzip", name)
		return nil
	}
	file, err := to.create(name)
	if err != nil {
		return err
	}
	if !c.Mask.hasSecrets() || !begins("\x1f\x8b\x08") {
		return errors.Join(c.Mask.Copy(file, in), file.Close())
	}
	packed := gzip.NewWriter(file)
	unpacked, err := gzip.NewReader(in)
	if err == nil {
		err = c.Mask.Copy(packed, unpacked)
	}
	if err := errors.Join(err, packed.Close(), file.Close()); err != nil {
		return fmt.Errorf("masking %s: %w", name, err)
	}
	return nil
}
