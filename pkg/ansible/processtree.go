package ansible

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"mctl/pkg/ssh"
)

// killWait bounds the wait for processes that SIGKILL does not end at once,
// such as those that became another user.
const killWait = 400 * time.Millisecond

// A processTree is a process and its descendants. A process group cannot track them, because since
// ansible-core 2.19 each worker starts its own session.
type processTree struct {
	marker string // an environment entry by which orphans are recognised
	// started maps a member's id to its start time, which tells it from a later
	// process with that id.
	started map[int]uint64
	since   uint64 // no member started earlier
}

func newProcessTree(root int, marker string) *processTree {
	f := &processTree{marker: marker, started: make(map[int]uint64)}
	if proc, err := procfs.NewProc(root); err == nil {
		if stat, err := proc.Stat(); err == nil {
			f.started[root], f.since = stat.Starttime, stat.Starttime
		}
	}
	return f
}

// scan remembers the members that are alive, and returns their ids.
func (f *processTree) scan() []int {
	procs, _ := procfs.AllProcs()
	var alive []int
	others := make(map[int][]procfs.ProcStat) // by parent
	for _, proc := range procs {
		stat, err := proc.Stat()
		switch {
		case err != nil || stat.State == "Z" || stat.Starttime < f.since:
		case f.includes(proc, stat):
			f.started[stat.PID] = stat.Starttime
			alive = append(alive, stat.PID)
		default:
			others[stat.PPID] = append(others[stat.PPID], stat)
		}
	}
	for i := 0; i < len(alive); i++ {
		for _, child := range others[alive[i]] {
			f.started[child.PID] = child.Starttime
			alive = append(alive, child.PID)
		}
	}
	return alive
}

func (f *processTree) includes(proc procfs.Proc, stat procfs.ProcStat) bool {
	if started, known := f.started[stat.PID]; known && started == stat.Starttime {
		return true
	}
	environ, _ := proc.Environ()
	return slices.Contains(environ, f.marker)
}

// kill loops, because a process can fork between the scan and the signal.
func (f *processTree) kill() {
	deadline := time.Now().Add(killWait)
	for alive := f.scan(); len(alive) > 0; alive = f.scan() {
		for _, pid := range alive {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		if time.Now().After(deadline) {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// Connections returns the ids of the processes, such as ssh and sftp, through which this process's
// Ansible is connected to a machine. A long-lived one means that a task is waiting for that machine.
func Connections(endpoint ssh.Endpoint) []int {
	procs, _ := procfs.AllProcs()
	parents := map[int]int{}
	key := keyFile(endpoint)
	var pids []int
	for _, proc := range procs {
		// What cannot be read has ended, or is another user's.
		if stat, err := proc.Stat(); err == nil {
			parents[proc.PID] = stat.PPID
		}
		if args, _ := proc.CmdLine(); slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, key) }) {
			pids = append(pids, proc.PID)
		}
	}
	// Keep only descendants of this process. The bound guards against a cycle from reused ids.
	return slices.DeleteFunc(pids, func(pid int) bool {
		for range len(parents) {
			pid = parents[pid]
			if pid == os.Getpid() || pid == 0 {
				break
			}
		}
		return pid != os.Getpid()
	})
}
