package ansible

import (
	"fmt"
	"os/exec"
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

// explain goes by the recap where it can, because statuses 2 and 4 each have
// two meanings.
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
