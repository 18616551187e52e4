package network

import (
	"bytes"
	"context"
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"

	"mctl/pkg/fault"
)

// faultsFile lies beside a switch's segments.
const faultsFile = "faults.json"

// SaveFaults stores the faults of the switch whose segments are in a folder. They name guests as
// PortName does. A switch that runs has taken them up when the next Ensure returns.
func SaveFaults(folder string, faults []fault.Fault) error {
	data, err := json.Marshal(faults)
	if err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(folder, faultsFile), data, 0o600, renameio.WithTempDir(folder))
}

// switchFaults are those in force, for all of a switch's segments.
type switchFaults struct {
	path string
	all  atomic.Pointer[[]fault.Fault]
}

func (f *switchFaults) load() {
	var all []fault.Fault
	data, _ := os.ReadFile(f.path)
	_ = json.Unmarshal(data, &all) // without the file there are none
	f.all.Store(&all)
}

// send passes a frame on to a port, as far as the faults let it.
func (s *segment) send(ctx context.Context, from, to string, frame []byte) {
	faults := *s.faults.all.Load()
	link, port := fault.LinkBetween(faults, guestOf(from), guestOf(to)), s.ports[to]
	switch {
	case link.Cut, link.Percent > 0 && 100*rand.Float64() < link.Percent:
	case isDropped(frame, fault.DropsBetween(faults, guestOf(from), guestOf(to))):
	case link.Delay == 0:
		port.pass(frame)
	default:
		if s.lines[from] == nil {
			line := &delayLine{queue: make(chan delayedFrame, queueFrames)}
			s.lines[from] = line
			s.writers.Go(func() { line.run(ctx) })
		}
		delay := link.Delay - link.Jitter + rand.N(2*link.Jitter+1)
		s.lines[from].hold(delayedFrame{bytes.Clone(frame), port, time.Now().Add(delay)})
	}
}

// A delayLine holds back one guest's frames, and keeps their order. It drops those that do not fit.
type delayLine struct {
	queue  chan delayedFrame
	queued atomic.Int64 // bytes
}

type delayedFrame struct {
	frame []byte
	to    *switchPort
	due   time.Time
}

func (d *delayLine) hold(f delayedFrame) {
	if d.queued.Load()+int64(len(f.frame)) > queueBytes {
		return
	}
	select {
	case d.queue <- f:
		d.queued.Add(int64(len(f.frame)))
	default:
	}
}

func (d *delayLine) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case f := <-d.queue:
			sleep(ctx, time.Until(f.due))
			d.queued.Add(-int64(len(f.frame)))
			f.to.enqueue(f.frame)
		}
	}
}
