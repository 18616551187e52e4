//go:build rig

package fake

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"go.uber.org/goleak"

	"mctl/pkg/cli"
	"mctl/pkg/guest/guesttest"
)

// scratch holds the binary and the images.
var scratch string

// costVariable turns the test binary into an mctl that looks at itself as it
// ends, and names the file for its cost.
const costVariable = "ONFAKE_COST"

func TestMain(m *testing.M) {
	if path := os.Getenv(costVariable); path != "" {
		os.Exit(runObserved(path))
	}
	err := setUp()
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, "setting up:", err)
	}
	_ = os.RemoveAll(scratch)
	os.Exit(status)
}

func setUp() (err error) {
	if os.Getenv("MCTL_RIG") == "" {
		return errors.New("these tests need the rig: run `hack/rig --no-daemon go test -tags rig ./cmd/mctl/e2e/fake`")
	}
	// The rig's /run is in memory, which spares the disk thousands of syncs.
	if scratch, err = os.MkdirTemp("/run", "fake"); err != nil {
		return err
	}
	if out, err := exec.Command("go", "build", fmt.Sprint("-race=", racing()), "-buildvcs=false", "-o", inScratch("mctl"), "mctl/cmd/mctl").CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return errors.Join(guesttest.WriteBox(inScratch("fake.box")), guesttest.WriteCloudImage(inScratch("cloud.img")))
}

// racing reports whether the tests, and so mctl, have the race detector in them.
func racing() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func inScratch(name string) string { return filepath.Join(scratch, name) }

func soaking() bool { return os.Getenv("MCTL_SOAK") != "" }

// setting returns a number from the environment.
func setting(t *testing.T, name string, fallback int) int {
	t.Helper()
	n, err := strconv.Atoi(cmp.Or(os.Getenv(name), strconv.Itoa(fallback)))
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return n
}

func seed(t *testing.T) uint64 { return uint64(setting(t, "MCTL_SEED", 1)) }

// A cost is what one run of mctl took, without its children.
type cost struct {
	CPU time.Duration
	// Peak is the most memory that it held, and Allocated all that it asked for.
	Peak, Allocated uint64
}

// runObserved is mctl's main, but fails if a goroutine outlives the command.
func runObserved(costFile string) int {
	status := cli.Run(context.Background(), cli.Process{
		Args: os.Args[1:], Environ: os.Environ(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, IgnoreClosedPipes: func() {},
	})
	if err := errors.Join(saveCost(costFile), goleak.Find()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 70
	}
	return status
}

func saveCost(path string) error {
	self, err := procfs.Self()
	if err != nil {
		return err
	}
	// Not getrusage, whose peak begins at that of the parent.
	status, err := self.NewStatus()
	if err != nil {
		return err
	}
	stat, err := self.Stat()
	if err != nil {
		return err
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	data, err := json.Marshal(cost{time.Duration(stat.CPUTime() * float64(time.Second)), status.VmHWM, memory.TotalAlloc})
	return errors.Join(err, os.WriteFile(path, data, 0o600))
}
