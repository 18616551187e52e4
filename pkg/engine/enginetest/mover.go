package enginetest

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"mctl/pkg/engine"
	"mctl/pkg/guest/guesttest"
	"mctl/pkg/model"
)

// content returns a saved root disk as a part. The caller has the lock.
func (e *Memory) content(p part) []byte {
	data, _ := json.Marshal(e.saved[p]) // it holds only texts
	return data
}

func (l lab) Parts(ctx context.Context, id string) (parts []engine.Part, _ error) {
	l.e.locked(func() {
		for p := range l.e.saved {
			if p.lab == id {
				parts = append(parts, engine.Part{Machine: p.machine, Name: p.name, Size: int64(len(l.e.content(p))), Under: l.e.under[p]})
			}
		}
	})
	slices.SortFunc(parts, func(a, b engine.Part) int { return strings.Compare(a.Machine, b.Machine) })
	return parts, ctx.Err()
}

func (l lab) ReadPart(_ context.Context, id string, p engine.Part, offset, length int64, to io.WriterAt) (err error) {
	l.e.locked(func() { _, err = to.WriteAt(l.e.content(part{id, p.Machine, p.Name})[offset:offset+length], 0) })
	return err
}

func (l lab) WritePart(ctx context.Context, id string, m model.Spec, p engine.Part, open func() (io.ReadCloser, error)) error {
	content, err := open()
	if err != nil {
		return err
	}
	defer content.Close()
	var data bytes.Buffer
	if _, err := data.ReadFrom(content); err != nil {
		return err
	}
	return l.e.change(ctx, "import "+m.Name, func() error {
		var files guesttest.Files
		err := json.Unmarshal(data.Bytes(), &files)
		saved := part{id, m.Name, p.Name}
		l.e.saved[saved], l.e.under[saved] = files, p.Under
		return err
	})
}
