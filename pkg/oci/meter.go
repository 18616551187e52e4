package oci

import (
	"sync"
	"time"

	"mctl/pkg/event"
)

// Meter returns a function that adds to the bytes of a transfer, and now and then reports them. Any goroutine may call it.
func Meter(emit event.Sink, name string, total int64) func(bytes int64) {
	var mu sync.Mutex
	var done int64
	var reported time.Time
	return func(bytes int64) {
		mu.Lock()
		defer mu.Unlock()
		if done += bytes; bytes > 0 && (done == total || time.Since(reported) > 100*time.Millisecond) {
			reported = time.Now()
			emit(event.Event{Kind: event.Progress, Name: name, Done: done, Total: total})
		}
	}
}
