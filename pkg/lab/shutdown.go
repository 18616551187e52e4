package lab

import (
	"context"
	"time"

	"mctl/pkg/model"
)

const (
	defaultHaltTimeout = time.Minute // for a machine that the file no longer names
	// A guest that is still booting misses the first request to shut down.
	askEvery  = 3 * time.Second
	pollEvery = 100 * time.Millisecond
)

// ShutDown asks a guest to shut down, until it is off or the named machine's halt_timeout is up.
func (l *Lab) ShutDown(ctx context.Context, m model.Spec, name string, stage func(string)) error {
	stage("shutting down")
	limit := defaultHaltTimeout
	if config, declared := l.File.Machine(name); declared {
		limit = config.HaltTimeout
	}
	var asked time.Time
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(pollEvery) {
		if current, err := l.EngineLab().State(ctx, m); err != nil || !current.Active() {
			return err
		}
		if time.Since(asked) >= askEvery {
			asked = time.Now()
			_ = l.EngineLab().Shutdown(ctx, m) // the guest may go off just now; the next poll tells
		}
	}
	l.Emit.Warn("%s did not shut down within %s (halt_timeout), so it is powered off", name, limit)
	return nil
}
