package access

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"mctl/pkg/guest"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
	"mctl/pkg/workspace"
)

// collectLimit bounds the wait for one guest's evidence.
const collectLimit = 5 * time.Minute

// Collect puts the evidence of the lab's machines and of its last run into a folder. What a machine
// does not yield is a warning.
func Collect(ctx context.Context, f workspace.Folder, dir string) error {
	l, err := openToLogIn(ctx, f)
	if err != nil {
		return err
	}
	defer l.Close()
	machines := slices.DeleteFunc(l.InOrder(), func(m plan.Machine) bool { return m.State == model.NotCreated })
	run := l.State.LastRun()
	if len(machines) == 0 && run == "" {
		return errors.New("there is nothing to collect: run `mctl up`")
	}
	if err := state.MakeReportDir(dir); err != nil {
		return err
	}
	entries, _ := os.ReadDir(run)
	for _, entry := range entries {
		file, err := os.Open(filepath.Join(run, entry.Name()))
		if err == nil {
			err = errors.Join(saveEvidence(filepath.Join(dir, "run", entry.Name()), file), file.Close())
		}
		if err != nil {
			return err
		}
	}
	phase := tasks.Phase{Name: "collect", Goal: "collected", Machines: plan.Names(machines), Emit: l.Emit}
	return phase.Run(ctx, func(ctx context.Context, name string, stage func(string)) error {
		stage("collecting")
		return l.collect(ctx, l.Machine(name), filepath.Join(dir, "machines", name))
	}).Err()
}

// collect fails only if this host does.
func (l lab) collect(parent context.Context, m plan.Machine, dir string) (unsaved error) {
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
	console, _, err := l.Backend().Log(parent, m.Ref(), 0)
	if err != nil {
		console = fmt.Appendf(nil, "mctl could not read the console: %v\n", err)
	}
	return errors.Join(unsaved, parent.Err(), saveEvidence(filepath.Join(dir, "console.log"), strings.NewReader(guest.PlainText(string(console)))))
}

// isKeyFile knows the names of the key stores whose content does not show what they are.
func isKeyFile(name string) bool {
	return slices.Contains([]string{".key", ".der", ".p12", ".pfx", ".jks", ".keystore", ".keytab"}, filepath.Ext(name))
}

func saveEvidence(path string, content io.Reader) error {
	if err := state.MakeReportDir(filepath.Dir(path)); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(copyWithoutKeys(file, content), file.Close())
}

var keyBegins, keyEnds = regexp.MustCompile(`-----BEGIN [A-Z0-9 ]*PRIVATE KEY`), regexp.MustCompile(`-----END [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----`)

// copyWithoutKeys leaves out each private key in PEM form, also one that is quoted in a line of a log.
func copyWithoutKeys(to io.Writer, from io.Reader) error {
	const longestKey = 200 // lines; a log may have only the start of one
	in, out := bufio.NewReaderSize(from, 1<<20), bufio.NewWriter(to)
	for keyLines := 0; ; keyLines = max(0, keyLines-1) {
		line, err := in.ReadSlice('\n')
		for len(line) > 0 {
			if keyLines > 0 {
				end := keyEnds.FindIndex(line)
				if end == nil {
					break
				}
				line, keyLines = line[end[1]:], 0
			} else if begin := keyBegins.FindIndex(line); begin != nil {
				_, _ = fmt.Fprintf(out, "%s[a private key was left out]", line[:begin[0]]) // Flush reports it
				line, keyLines = line[begin[1]:], longestKey
			} else {
				_, _ = out.Write(line) // likewise
				break
			}
		}
		if errors.Is(err, io.EOF) {
			return out.Flush()
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return errors.Join(err, out.Flush())
		}
	}
}
