package lab

import (
	"context"
	"slices"

	"mctl/pkg/hypervisor"
	"mctl/pkg/state"
)

// An Intent is what an up would do to one machine. Its JSON form is a contract.
type Intent struct {
	Name string `json:"name"`
	// Action is create, recreate, start, resume or keep, or refuse for a machine
	// that can only be destroyed.
	Action  string   `json:"action"`
	Steps   []string `json:"steps"`
	Changes []Change `json:"changes"`
}

// DryRun says what Up would do. It changes nothing and takes no lock.
func (l *Lab) DryRun(ctx context.Context, o UpOptions) ([]Intent, error) {
	named, targets, err := l.checkUp(ctx, o)
	if err != nil {
		return nil, err
	}
	if err := l.open(ctx, read); err != nil {
		return nil, err
	}
	l.warnOfLeftovers()
	steps, _ := o.Provision.Steps(l.file)
	intents, passed := []Intent{}, map[string][]string{}
	var starting, going []state.Machine
	for _, name := range targets {
		m := l.machine(name)
		intent := Intent{Name: name, Action: "keep", Changes: append([]Change{}, l.changes(m)...)}
		had := m.record.Provisioned
		switch {
		case o.Recreate != nil && slices.Contains(named, name) && (m.made() || m.lost != nil):
			intent.Action, had = "recreate", nil
		case m.lost != nil:
			intent.Action = "refuse"
		case !m.made():
			intent.Action, had = "create", nil
		case m.state.Cold():
			intent.Action = "start"
		case m.state != hypervisor.Running:
			intent.Action = "resume"
		}
		intents, passed[name] = append(intents, intent), had
		if intent.Action == "recreate" && m.state.Active() {
			going = append(going, m.record)
		}
		if intent.Action == "recreate" || m.state.Cold() {
			m.record = l.withDeclaredPorts(name)
		}
		if intent.Action == "recreate" || !m.state.Active() {
			starting = append(starting, m.record)
		}
	}
	if o.NoProvision {
		steps = nil
	}
	pending := l.pendingSteps(steps, passed, o.Provision.Due)
	for i, intent := range intents {
		intents[i].Steps = orEmpty(pending[intent.Name])
	}
	return intents, l.fabric.CheckPorts(starting, going)
}

// withDeclaredPorts returns a record that has only a machine's name and the file's ports.
func (l *Lab) withDeclaredPorts(name string) state.Machine {
	config, _ := l.file.Machine(name)
	record := state.Machine{Name: name}
	for _, port := range config.Ports {
		record.Ports = append(record.Ports, state.Port(port))
	}
	return record
}
