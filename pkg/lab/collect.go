package lab

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mctl/pkg/guest"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
)

// collectLimit bounds the wait for one guest's evidence.
const collectLimit = 5 * time.Minute

// CollectOptions are the choices of a collect.
type CollectOptions struct {
	Dir string
	// EarlierRuns takes the files of every run, and not only of the last.
	EarlierRuns bool
	// NoLogin takes only the machines' consoles, which is quick.
	NoLogin bool
}

// Collect puts the evidence of the lab's machines and of its last run into a folder, in place of any
// earlier evidence. What a machine does not yield is a warning.
func Collect(ctx context.Context, f Folder, o CollectOptions) error {
	l, err := openToLogIn(ctx, f)
	if err != nil {
		return err
	}
	defer l.Close()
	machines := slices.DeleteFunc(l.InOrder(), func(m plan.Machine) bool { return m.State == model.NotCreated })
	runs := l.State.Runs()
	if len(machines) == 0 && len(runs) == 0 {
		return errors.New("there is nothing to collect: run `mctl up`")
	}
	runDir, machinesDir := filepath.Join(o.Dir, "run"), filepath.Join(o.Dir, "machines")
	if err := cmp.Or(state.MakeReportDir(runDir), state.MakeReportDir(machinesDir), l.collectInventory(runDir)); err != nil {
		return err
	}
	for i, run := range runs {
		if i == 0 {
			err = collectRun(run, runDir)
		} else if o.EarlierRuns {
			err = collectRun(run, filepath.Join(runDir, "earlier", filepath.Base(run)))
		}
		if err != nil {
			return err
		}
	}
	phase := tasks.Phase{Name: "collect", Goal: "collected", Machines: plan.Names(machines), Emit: l.Emit}
	return phase.Run(ctx, func(ctx context.Context, name string, stage func(string)) error {
		stage("collecting")
		m, dir := l.Machine(name), filepath.Join(machinesDir, name)
		// The console comes first, because the wait for a guest's logs may be interrupted.
		if err := l.collectConsole(ctx, m, dir); err != nil || o.NoLogin {
			return err
		}
		return l.collectLogs(ctx, m, dir)
	}).Err()
}

// collectInventory is for a run that has written none, as one without Ansible.
func (l reader) collectInventory(dir string) error {
	inventory, err := l.inventory(l.InOrder())
	if err != nil {
		return err
	}
	return saveEvidence(filepath.Join(dir, "inventory.yaml"), bytes.NewReader(inventory))
}

func collectRun(run, dir string) error {
	entries, _ := os.ReadDir(run)
	for _, entry := range entries {
		file, err := os.Open(filepath.Join(run, entry.Name()))
		if err == nil {
			err = errors.Join(saveEvidence(filepath.Join(dir, entry.Name()), file), file.Close())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// collectLogs fails only if this host does.
func (l reader) collectLogs(parent context.Context, m plan.Machine, dir string) (unsaved error) {
	ctx, cancel := context.WithTimeout(parent, collectLimit)
	defer cancel()
	var missing error
	// A guest that has never shown its keys has only its console.
	if missing = m.Unreachable(); missing == nil && m.Record.Secured {
		missing = l.guests.During(ctx, m.Name, func(ctx context.Context) error {
			return l.guests.Evidence(ctx, m.Name, l.File.Collect, func(name string, content io.Reader) error {
				if !isKeyFile(name) {
					unsaved = errors.Join(unsaved, saveEvidence(filepath.Join(dir, name), content))
				}
				return nil
			})
		})
	}
	if missing != nil && parent.Err() == nil {
		l.Emit.Warn("%s yields only its console: %v", m.Name, missing)
		unsaved = nil // it is that of a file that was cut off
	}
	return unsaved
}

func (l reader) collectConsole(ctx context.Context, m plan.Machine, dir string) error {
	console, _, err := l.Backend().Log(ctx, m.Ref(), 0)
	if err != nil {
		console = fmt.Appendf(nil, "mctl could not read the console: %v\n", err)
	}
	return errors.Join(ctx.Err(), saveEvidence(filepath.Join(dir, "console.log"), strings.NewReader(guest.PlainText(string(console)))))
}

func saveEvidence(path string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(CopyWithoutKeys(file, content), file.Close())
}
