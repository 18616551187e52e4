//go:build realincus

package incus

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

// The changes and the memory are asserted. The times are for the manual.
func TestCostGrowsInStepWithTheContainers(t *testing.T) {
	soakOnly(t)
	var fewest float64
	for _, n := range []int{3, 6, 60} { // the first has each member unpack the image
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			l := newLab(t, containers+fmt.Sprintf("machines: {machine: {count: %d}}", n))
			started, up := time.Now(), l.start("up", "--debug")
			peak := make(chan int)
			go func() { peak <- peakMemory(up.Process.Pid) }()
			log := up.exits(0)
			calls := float64(strings.Count(log, `msg="Incus call"`)) / float64(n)
			// The other calls poll, so their number grows with the host's load.
			changes := float64(len(regexp.MustCompile(`call="(POST|PUT) /1.0/instances(/[^/"]+(/state)?)?"`).FindAllString(log, -1))) / float64(n)
			each, cpu, memory := time.Since(started)/time.Duration(n), up.ProcessState.UserTime()+up.ProcessState.SystemTime(), <-peak
			t.Logf("%s on the members; for each, %s, %s of mctl's CPU and %.1f calls; %d MiB at most",
				l.spread(), each.Round(time.Millisecond), (cpu / time.Duration(n)).Round(time.Millisecond), calls, memory)
			if n == 6 {
				fewest = changes
			} else if n > 6 && (changes == 0 || changes > fewest || memory == 0 || memory >= 100) {
				t.Errorf("%.1f changes for each against %.1f, and %d MiB", changes, fewest, memory)
			}
		})
	}
}

// peakMemory returns the most that a process has had, in MiB, once it has ended. Its resource usage
// would count the test's own memory, from before the exec.
func peakMemory(pid int) (peak int) {
	for line := regexp.MustCompile(`VmHWM:\s+(\d+)`); ; time.Sleep(50 * time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		found := line.FindSubmatch(status)
		if found == nil {
			return peak >> 10
		}
		peak, _ = strconv.Atoi(string(found[1]))
	}
}
