package ansible

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// An ExitError says that ansible-playbook ran and failed.
type ExitError struct {
	Status int    // for a signal, 128 plus its number
	Reason string // the status in words
	// Unreachable names the hosts that Ansible could not reach.
	Unreachable []string
}

func (e *ExitError) Error() string {
	return fmt.Sprintf("%s (ansible-playbook exited with status %d)", e.Reason, e.Status)
}

func newExitError(exit *exec.ExitError, hosts recap) *ExitError {
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return &ExitError{
			Status: 128 + int(status.Signal()),
			Reason: fmt.Sprintf("Ansible was ended by a signal: %s", status.Signal()),
		}
	}
	return &ExitError{Status: exit.ExitCode(), Reason: explain(exit.ExitCode(), hosts), Unreachable: hosts.Unreachable}
}

// explain uses the recap if it names hosts, because statuses 2 and 4 each have two meanings.
func explain(status int, hosts recap) string {
	var reasons []string
	if len(hosts.Failed) > 0 {
		reasons = append(reasons, strings.TrimSuffix("a task failed on "+strings.Join(hosts.Failed, ", ")+": "+strings.Join(hosts.Tasks, ", "), ": "))
	}
	if len(hosts.Unreachable) > 0 {
		reasons = append(reasons, "Ansible could not reach "+strings.Join(hosts.Unreachable, ", "))
	}
	if len(reasons) > 0 {
		return strings.Join(reasons, "; ")
	}
	switch status {
	case 2:
		return "Ansible did not accept its arguments, or a play was aborted"
	case 4:
		return "Ansible could not parse a playbook or a file that it reads"
	case 5:
		return "Ansible did not accept its options or its configuration"
	case 99:
		return "Ansible was interrupted"
	case 250:
		return "Ansible crashed; -vvv shows where"
	}
	return "Ansible stopped with an error, which its output explains"
}

// A Change is a task that reported a change, and the hosts on which it did.
type Change struct {
	Task  string   `json:"task"`
	Hosts []string `json:"hosts"`
}

// A ChangedError says that tasks made changes in a run that was to make none.
type ChangedError struct {
	Changes []Change // in the order of the tasks
}

func (e *ChangedError) Error() string {
	tasks := make([]string, len(e.Changes))
	for i, c := range e.Changes {
		tasks[i] = fmt.Sprintf("%q on %s", c.Task, strings.Join(c.Hosts, ", "))
	}
	return "it is not idempotent, because these tasks reported a change: " + strings.Join(tasks, "; ")
}

// reportCallback is a callback plugin that runs beside the user's.
//
//go:embed mctl_report.py
var reportCallback string

// reportVariable tells reportCallback where to write.
const reportVariable = "MCTL_ANSIBLE_REPORT"

// A recap names the hosts on which a run went wrong. Each list is sorted, and
// can name hosts that are not machines, such as localhost.
type recap struct {
	Failed, Unreachable []string
	// Tasks names what failed on those hosts.
	Tasks []string
}

// Ansible exits with 0 in both these cases.
const (
	startTaskMissing    = "missing"
	startTaskPassedOver = "passed over"
)

// A report is what reportCallback wrote after the latest playbook.
type report struct {
	Matched bool `json:"matched"` // some play had a host
	// StartTask says what became of the task that --start-at-task names. It is empty if all is well.
	StartTask string `json:"start_task"`
	// FailedTasks has the last task that failed on each host.
	FailedTasks map[string]string `json:"failed_tasks"`
	Changes     []Change          `json:"changes"`
	Hosts       map[string]struct {
		Failures    int `json:"failures"`
		Unreachable int `json:"unreachable"`
	} `json:"hosts"`
}

func readReport(path string) (r report, ok bool) {
	text, err := os.ReadFile(path)
	ok = err == nil && json.Unmarshal(text, &r) == nil
	return r, ok
}

func (r report) recap() recap {
	var hosts recap
	for _, name := range slices.Sorted(maps.Keys(r.Hosts)) {
		switch host := r.Hosts[name]; {
		case host.Unreachable > 0:
			hosts.Unreachable = append(hosts.Unreachable, name)
		case host.Failures > 0:
			hosts.Failed = append(hosts.Failed, name)
			task := strconv.Quote(r.FailedTasks[name])
			if r.FailedTasks[name] != "" && !slices.Contains(hosts.Tasks, task) {
				hosts.Tasks = append(hosts.Tasks, task)
			}
		}
	}
	return hosts
}
