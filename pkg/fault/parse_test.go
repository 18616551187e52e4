package fault

import (
	"fmt"
	"strings"
	"testing"
)

func TestALineIsReadAsTheCommandWouldReadIt(t *testing.T) {
	for line, want := range map[string]string{
		"partition a,b c --one-way --port 5432": "partition a,b from c, one way, port 5432",
		"partition --port=53 /a,b/ c":           "partition /a,b/ from c, port 53",
		"delay a 200ms --jitter 50ms":           "delay a 200ms ± 50ms",
		"clock a -30s":                          "clock a -30s",
		"clock a +2d":                           "clock a +48h0m0s",
		"slow-disk a 512KiB/s":                  "slow-disk a 512 KiB/s",
		"clear 2":                               "{2 }",
		"clear crash":                           "{0 crash}",
		"clear db1":                             "names no fault",
		"clock a 30s":                           "give a sign",
		"clock a +0s":                           "give a sign",
		"slow-disk a fast":                      "expected a size",
		"partition a":                           "expected partition TARGET TARGET",
		"partition a b --port 0":                "give a port from 1",
		"partition a b --jitter 1s":             "unknown flag",
		"isolate a --one-way":                   "expected isolate TARGET",
		"list":                                  "expected clear or a kind of fault (partition, isolate,",
	} {
		r, err := Parse(line)
		got := r.Set.String()
		if err != nil {
			got = err.Error()
		} else if r.Set.Kind == "" {
			got = fmt.Sprint(r.Clear)
		}
		if got != want && (err == nil || !strings.Contains(got, want)) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
