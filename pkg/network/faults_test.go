package network

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"mctl/pkg/fault"
)

// faultySwitch returns three stations, and how to set their switch's faults.
func faultySwitch(t *testing.T) (a, b, c *station, set func(...fault.Fault)) {
	dir, segment := startSwitch(t)
	return plug(t, segment, 1), plug(t, segment, 2), plug(t, segment, 3), func(faults ...fault.Fault) {
		check(t, SaveFaults(filepath.Dir(segment), faults))
		check(t, ensureSwitch(t.Context(), dir, testName, []string{segment}))
	}
}

func TestAPartitionCutsBothWaysAndNoOtherLink(t *testing.T) {
	t.Parallel()
	a, b, c, set := faultySwitch(t)
	set(fault.Fault{Kind: fault.Partition, Machines: []string{"port1"}, Others: []string{"port2"}})
	a.send(broadcast(), "from a")
	b.send(a.mac, "from b")
	c.send(broadcast(), "from c")
	a.hears("from c")
	b.hears("from c")
	c.hears("from a")
	set()
	b.send(a.mac, "healed")
	a.hears("healed")
}

func TestADelayKeepsTheOrderAndHoldsUpNoOtherGuest(t *testing.T) {
	t.Parallel()
	a, b, c, set := faultySwitch(t)
	set(fault.Fault{Kind: fault.Delay, Machines: []string{"port1"}, Delay: 300 * time.Millisecond, Jitter: 100 * time.Millisecond},
		fault.Fault{Kind: fault.Delay, Machines: []string{"port3"}, Delay: time.Hour})
	sent := time.Now()
	c.send(b.mac, "much later")
	for _, payload := range []string{"1", "2", "3", "4", "5"} {
		a.send(b.mac, payload)
	}
	b.hears("1", "2", "3", "4", "5")
	if took := time.Since(sent); took < 200*time.Millisecond {
		t.Errorf("the frames came after %s", took)
	}
}

func TestALossDropsAboutItsShare(t *testing.T) {
	t.Parallel()
	a, b, c, set := faultySwitch(t)
	set(fault.Fault{Kind: fault.Loss, Machines: []string{"port1"}, Percent: 25})
	for i := range 1000 {
		a.send(b.mac, fmt.Sprint(i))
	}
	c.send(b.mac, "end")
	heard := -1
	for buf, last := make([]byte, 99), ""; last != "end"; heard++ {
		n, err := b.conn.Read(buf)
		check(t, err)
		last = string(buf[ethernetHeader:n])
	}
	if heard < 650 || heard > 850 { // seven standard deviations
		t.Errorf("%d of 1,000 frames came", heard)
	}
}
