package ansible

import (
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"mctl/pkg/ssh"
)

// Connections returns the ids of the processes, such as ssh and sftp, with which this process's
// Ansible is reaching a machine. One that lasts says that a task is waiting for that machine.
func Connections(endpoint ssh.Endpoint) []int {
	procs, _ := procfs.AllProcs()
	parents, key := map[int]int{}, keyFile(endpoint)
	var reaching []int
	for _, proc := range procs {
		// What cannot be read has ended, or is another user's.
		if stat, err := proc.Stat(); err == nil {
			parents[proc.PID] = stat.PPID
		}
		if args, _ := proc.CmdLine(); slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, key) }) {
			reaching = append(reaching, proc.PID)
		}
	}
	return slices.DeleteFunc(reaching, func(pid int) bool {
		for range len(parents) {
			if pid = parents[pid]; pid == os.Getpid() || pid == 0 {
				break
			}
		}
		return pid != os.Getpid()
	})
}
