package fault

import (
	"testing"
	"time"
)

func TestACutGoesBothWaysAndADelayOrALossOnlyOut(t *testing.T) {
	faults := []Fault{
		{Kind: Partition, Machines: []string{"a"}, Others: []string{"b"}}, {Kind: Isolate, Machines: []string{"d"}},
		{Kind: Delay, Machines: []string{"c"}, Delay: time.Second}, {Kind: Loss, Machines: []string{"c"}, Percent: 5},
	}
	for way, want := range map[string]Link{
		"ab": {Cut: true}, "ba": {Cut: true}, "ad": {Cut: true}, "da": {Cut: true}, "ac": {}, "ca": {Delay: time.Second, Percent: 5},
	} {
		if got := LinkBetween(faults, way[:1], way[1:]); got != want {
			t.Errorf("%s: got %+v", way, got)
		}
	}
}
