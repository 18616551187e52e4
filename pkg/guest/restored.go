package guest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/model"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
	"mctl/pkg/tasks"
)

// A guest that has stood still wakes with the time of then. One that is restored from a copy also
// has the same random numbers as every other, and if that is a checkpoint, the same client key.

// catchUpLimit bounds how long the others wait for a guest that does not answer.
const catchUpLimit = 30 * time.Second

// CatchUp gives the running guests that have stood still their clocks, seeds and keys. It takes all
// at once and in no order, because they already talk to each other. A guest that it fails on is left
// to its readiness checks, which take over the connections. Call done after those.
func CatchUp(ctx context.Context, running []*Machine) (done func()) {
	behind, phase := map[string]*Machine{}, tasks.Phase{Limit: len(running)}
	for _, m := range running {
		if m.Record.Secured && isBehind(m.Record) {
			behind[m.Record.Name], phase.Machines = m, append(phase.Machines, m.Record.Name)
		}
	}
	phase.Run(ctx, func(ctx context.Context, name string, _ func(string)) error { return behind[name].catchUp(ctx) })
	return func() {
		for _, m := range behind {
			if m.client != nil {
				m.client.Close()
				m.client = nil
			}
		}
	}
}

func isBehind(m state.Machine) bool { return m.ClockBehind || m.TimersBehind || m.MayHaveSavedKey }

func (m *Machine) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, min(catchUpLimit, m.Config.BootTimeout))
	defer cancel()
	if err := m.Connect(ctx); err != nil {
		return err
	}
	g, err := m.Guest()
	if err != nil {
		return err
	}
	w := wait{Guest: g}
	if w.client, err = g.Login(ctx); err != nil {
		return err
	}
	if err := w.catchUp(ctx); err != nil {
		w.disconnect()
		return err
	}
	m.Record, m.client = w.Record, w.client
	return m.Lab.State.SaveMachine(m.Record)
}

// catchUp does for one guest what CatchUp does, if that is still to be done.
func (w *wait) catchUp(ctx context.Context) (err error) {
	if !isBehind(w.Record) {
		return nil
	}
	var output string
	isContainer := w.Record.Kind == model.Container // which has the host's clock and kernel
	if isContainer {
		output, err = w.run(ctx, w.client, AsRoot(w.Record.User, "sh -s"), script(newPart("timers").text(), "stop_timers\nstart_timers\n", w.rekey()))
	} else {
		output, err = w.setClock(ctx, w.client, reseed(w.Record.MayHaveSavedKey), w.rekey())
	}
	if rootRefused(err) {
		if !isContainer && (w.Record.ClockBehind || w.Record.MayHaveSavedKey) {
			w.emit(event.Warning, fmt.Sprintf("its clock is behind, and stays so without sudo: %v", err))
		}
		if err = nil; w.mayHaveSavedKey() {
			output, err = w.run(ctx, w.client, "sh -s", script(w.rekey()))
		}
	}
	if err == nil && parseFacts(output).keyInDoubt {
		err = w.settleKey(ctx)
	}
	if err == nil {
		w.Record.ClockBehind, w.Record.TimersBehind, w.Record.MayHaveSavedKey = false, false, false
	}
	return w.setUpResult(err)
}

func (g Guest) mayHaveSavedKey() bool { return g.Record.MayHaveSavedKey && g.Keys.Saved != nil }

// rekey returns the text that gives a restored guest its own client key. It works without root too.
func (g Guest) rekey() string {
	if !g.mayHaveSavedKey() {
		return ""
	}
	return newPart("rekey", "OLD_KEY", strings.Fields(g.Keys.Saved.Public())[1], "NEW_KEY", strings.Fields(g.Keys.Client.Public())[1]).text()
}

// reseed returns the text that gives a guest's kernel a new seed, for root to run. shared says that
// other guests have woken from the same memory.
func reseed(shared bool) string {
	return newPart("reseed", "SEED", rand.Text()+rand.Text(), "SHARED", strconv.FormatBool(shared)).text()
}

// settleKey tries the new client key, and goes back to the saved one if the guest refuses it.
func (w *wait) settleKey(ctx context.Context) error {
	renewed := w.Guest
	renewed.Record.MayHaveSavedKey = false
	client, err := renewed.Login(ctx)
	if err == nil {
		client.Close()
	}
	if !errors.Is(err, ssh.ErrDenied) {
		return err
	}
	w.emit(event.Warning, "it keeps the client key that it was saved with, because its authorized keys cannot be changed")
	w.Keys.Client = *w.Keys.Saved
	return w.KeepSavedKey()
}
