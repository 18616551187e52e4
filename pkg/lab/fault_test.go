package lab

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"mctl/pkg/fault"
	"mctl/pkg/testenv"
)

// faults does what `mctl fault` would with each line.
func (b *bench) faults(lines ...string) (err error) {
	for _, line := range lines {
		request, wrong := fault.Parse(line)
		b.ok(wrong)
		_, failure := changeFaults(b.Context(), b.folder(), request)
		err = errors.Join(err, failure)
	}
	return err
}

func (b *bench) inForce() string {
	faults, err := Faults(b.Context(), b.folder())
	b.ok(err)
	var all []string
	for _, f := range faults {
		all = append(all, fmt.Sprint(f.ID, " ", f))
	}
	return strings.Join(all, "; ")
}

func TestOneFaultIsClearedAndTheOthersLastThroughItsBoot(t *testing.T) {
	b := upBench(t, twoMachines)
	b.ok(b.faults("slow-disk db 1MiB", "partition db web --port 80", "clock db -1h", "crash db"))
	b.refused(b.faults("clear 9"), "no such fault")
	b.ok(b.faults("clear 4"))
	b.has(b.did("start", "limit", "faults"), "start db, faults [partition db from web, port 80], limit db to 1048576")
	b.equal(b.inForce(), "1 slow-disk db 1 MiB/s; 2 partition db from web, port 80; 3 clock db -1h0m0s")
	b.ok(b.faults("clear slow-disk"))
	b.equal(b.did("limit"), "limit db to 0")
}

func TestClearFailsIfAMachineDoesNotComeBackReady(t *testing.T) {
	testenv.Slow(t)
	b := upBench(t, "machines: {db: {ready: [test ! -e /broken]}}")
	b.exec("db", "touch /broken")
	b.edit("machines: {db: {boot_timeout: 2s, ready: [test ! -e /broken]}}")
	if err := b.faults("crash db", "clear"); !errors.As(err, new(NotReadyError)) {
		t.Errorf("got %v", err)
	}
}

func TestASnapshotBringsBackTheFaultsOfItsSaveAndNoOthers(t *testing.T) {
	b := upBench(t, twoMachines)
	b.ok(SaveSnapshot(b.Context(), b.folder(), "clean", nil, false))
	b.ok(b.faults("isolate db", "slow-disk web 2MiB", "pause db"))
	b.ok(SaveSnapshot(b.Context(), b.folder(), "faulty", nil, false))

	b.ok(RestoreSnapshot(b.Context(), b.folder(), "clean", nil, false))
	b.has(b.did("faults", "limit", "unpause"), "faults [], limit web to 0, unpause")
	b.equal(b.inForce()+b.status(), "db running, web running")

	b.ok(b.faults("partition db web --one-way"))
	b.ok(RestoreSnapshot(b.Context(), b.folder(), "faulty", nil, false))
	b.equal(b.inForce(), "1 isolate db; 2 slow-disk web 2 MiB/s; 3 pause db")
	b.equal(b.status(), "db paused, web running")

	b.ok(RestoreSnapshot(b.Context(), b.folder(), "clean", []string{"db"}, false))
	b.equal(b.inForce(), "2 slow-disk web 2 MiB/s")
}

func TestASuspendedMachineDoesNotKeepTheLimitOfItsDisk(t *testing.T) {
	b := upBench(t, twoMachines)
	b.ok(errors.Join(b.faults("slow-disk db 1MiB"), Suspend(b.Context(), b.folder(), []string{"db"})))
	b.has(b.did("limit", "suspend"), "limit db to 0, suspend db")
	b.ok(Resume(b.Context(), b.folder(), nil, false))
	b.equal(b.did("limit"), "limit db to 1048576")
}

// MCTL_SEED chooses another sequence.
func TestAnyRestoreBringsBackTheFaultsOfItsSave(t *testing.T) {
	testenv.Slow(t)
	seed, _ := strconv.ParseUint(os.Getenv("MCTL_SEED"), 10, 64)
	random, b := rand.New(rand.NewPCG(seed, 0)), upBench(t, twoMachines)
	lines := []string{
		"partition db web", "partition web db --one-way", "partition db web --port 80", "isolate web", "loss db 5%",
		"slow-disk db 1MiB", "slow-disk db 2MiB", "pause web", "crash web", "clear",
	}
	// What the engine was last told of the network and of db's disks.
	network, limit := "[]", "0"
	b.fault = func(change string) error {
		if told, is := strings.CutPrefix(change, "faults "); is {
			network = told
		} else if told, is := strings.CutPrefix(change, "limit db to "); is {
			limit = told
		}
		return nil
	}
	observe := func() string { return strings.Join([]string{b.inForce(), b.status(), network, limit}, " | ") }
	var saved []string
	for range 6 {
		for range 2 {
			b.Log(lines[0], b.faults(lines[0])) // one for a machine that is off is refused
			random.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
		}
		b.ok(SaveSnapshot(b.Context(), b.folder(), fmt.Sprint("s", len(saved)), nil, false))
		saved = append(saved, observe())
	}
	for _, i := range random.Perm(len(saved)) {
		b.ok(RestoreSnapshot(b.Context(), b.folder(), fmt.Sprint("s", i), nil, false))
		b.equal(observe(), saved[i])
	}
}

func TestAFailedTestTakesTheFilesOfACrashedMachineFromACopyOfIt(t *testing.T) {
	testenv.Slow(t)
	b := newBench(t, twoMachines+`
collect: [/words]
verify: [{shell: "echo $MCTL_MACHINE > /words"}, {fault: crash db}, {fault: pause web}, {local: "false"}]`)
	_, err := b.test(b.Context(), TestOptions{Artifacts: b.dir + "/out", Keep: true})
	b.fails(err, "step verify-4 failed")
	for _, name := range []string{"db", "web"} {
		words, _ := os.ReadFile(b.dir + "/out/machines/" + name + "/files/words")
		b.equal(string(words), name+"\n")
	}
	b.has(b.did("copy", "remove"), "copy db~package, remove db~package")
	all, err := GlobalStatus(b.Context(), b.options())
	b.equal(fmt.Sprint(len(all), " ", all[0].State, " ", all[1].State, err), "2 stopped paused<nil>")
}

func TestATestSaysThatItsLabIsLeftIfItCannotDestroyIt(t *testing.T) {
	b := newBench(t, "machines: {db: }\nverify: [{shell: 'false'}]")
	b.failOn("remove db")
	_, err := b.test(b.Context(), TestOptions{})
	b.fails(err, "could not be destroyed: the next test or `mctl prune` tries again")
	if strings.Contains(err.Error(), "has destroyed") {
		t.Errorf("got %v", err)
	}
	b.failOn()
	b.has(strings.Join(b.prune(), ""), "its test was killed")
	b.noInstanceIsLeft()
}
