package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/event"
	"mctl/pkg/guest"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/ssh"
)

const (
	// consoleEscape is Ctrl-], as in telnet and virsh.
	consoleEscape = 0x1d
	followEvery   = 300 * time.Millisecond
)

// Console joins in and out to a machine's serial port, until Ctrl-] is typed,
// in ends or the machine stops. It calls attached first, and what that returns last.
func Console(ctx context.Context, f Folder, target []string, in io.Reader, out io.Writer, attached func(machine string) (detach func(), err error)) error {
	l, err := openToLogIn(ctx, f)
	if err != nil {
		return err
	}
	defer l.Close()
	serial := l.EngineLab().Capabilities().Console
	if serial == nil {
		return engine.Unsupported("console")
	}
	m, err := l.one(ctx, target)
	if err != nil {
		return err
	}
	if err := l.awaitStart(ctx, m); err != nil {
		return err
	}
	detach, err := attached(m.Name)
	if err != nil {
		return err
	}
	defer detach()
	session, leave := context.WithCancel(ctx)
	defer leave()
	err = serial(session, m.Ref(), escapable{session, in, leave}, out)
	if session.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("the console of %s: %w", m.Name, err)
	}
	return nil
}

// awaitStart waits while the engine is starting a machine, as for an `up` in another terminal.
// Until then the machine has no serial port.
func (l *Lab) awaitStart(ctx context.Context, m plan.Machine) error {
	if m.Found.Starting {
		l.Emit.Notice("waiting for %s to start", m.Name)
	}
	for ; m.Found.Starting; m = l.Machine(m.Name) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(followEvery):
		}
		if err := l.askEngine(ctx); err != nil {
			return err
		}
	}
	return m.Unreachable()
}

// escapable passes keys on until the escape or their end, and then leaves.
type escapable struct {
	session context.Context
	keys    io.Reader
	leave   func()
}

func (e escapable) Read(p []byte) (int, error) {
	n, err := e.keys.Read(p)
	if i := bytes.IndexByte(p[:n], consoleEscape); i >= 0 {
		e.leave()
		return i, io.EOF
	}
	if n == 0 && err != nil {
		// Piped input ends at once; the guest gets a moment to answer it.
		time.AfterFunc(time.Second, e.leave)
		<-e.session.Done()
	}
	return n, err
}

// Logs shows what machines have printed on their consoles since they last
// started, and with follow all that they go on to print.
func Logs(ctx context.Context, f Folder, targets []string, follow bool) error {
	l, err := Open(ctx, f, Read)
	if err != nil {
		return err
	}
	defer l.Close()
	chosen, err := l.Choose(targets)
	if err != nil {
		return err
	}
	chosen = slices.DeleteFunc(chosen, func(m plan.Machine) bool { return m.State == model.NotCreated })
	if len(chosen) == 0 {
		return errors.New("no such machine is created: run `mctl up`")
	}
	offsets, outputs := make([]int64, len(chosen)), make([]*ssh.Lines, len(chosen))
	for i, m := range chosen {
		e := event.Event{Kind: event.Output, Name: "console"}
		if len(chosen) > 1 {
			e.Machine = m.Name
		}
		outputs[i] = &ssh.Lines{Each: func(text string) {
			e.Message = guest.PlainText(text)
			l.Emit(e)
		}}
		defer outputs[i].Flush()
	}
	for {
		for i, m := range chosen {
			data, size, err := l.EngineLab().Log(ctx, m.Ref(), offsets[i])
			if err != nil {
				return fmt.Errorf("%s: %w", m.Name, err)
			}
			if size < offsets[i] { // the machine started anew, or its log was rotated
				size = 0
			}
			offsets[i] = size
			_, _ = outputs[i].Write(data)
			if !follow {
				outputs[i].Flush()
			}
		}
		if !follow {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(followEvery):
		}
	}
}
