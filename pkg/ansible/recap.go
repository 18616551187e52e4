package ansible

import (
	_ "embed"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strconv"
)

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

// A report is what reportCallback wrote after the latest playbook.
type report struct {
	Matched bool `json:"matched"` // some play had a host
	// SkippedLocalhost says that a play which names localhost had no host.
	SkippedLocalhost bool `json:"skipped_localhost"`
	// FailedTasks has the last task that failed on each host.
	FailedTasks map[string]string `json:"failed_tasks"`
	Hosts       map[string]struct {
		Failures    int `json:"failures"`
		Unreachable int `json:"unreachable"`
	} `json:"hosts"`
}

func readReport(path string) (report, bool) {
	var r report
	text, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(text, &r) != nil {
		return report{}, false
	}
	return r, true
}

func (r report) recap() recap {
	var hosts recap
	for _, name := range slices.Sorted(maps.Keys(r.Hosts)) {
		switch host := r.Hosts[name]; {
		case host.Unreachable > 0:
			hosts.Unreachable = append(hosts.Unreachable, name)
		case host.Failures > 0:
			hosts.Failed = append(hosts.Failed, name)
			if task := strconv.Quote(r.FailedTasks[name]); r.FailedTasks[name] != "" && !slices.Contains(hosts.Tasks, task) {
				hosts.Tasks = append(hosts.Tasks, task)
			}
		}
	}
	return hosts
}
