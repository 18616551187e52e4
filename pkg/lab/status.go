package lab

import (
	"cmp"
	"context"
	"net/netip"
	"strings"
	"time"

	"mctl/pkg/fault"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/plan"
	"mctl/pkg/state"
	"mctl/pkg/step"
)

// Status is a lab as it stands. Its JSON form is a contract.
type Status struct {
	Lab string `json:"lab"`
	// Instance is this lab's name in its folder, and OtherInstances are those of the folder's other labs.
	Instance       string          `json:"instance,omitempty"`
	OtherInstances []string        `json:"other_instances,omitempty"`
	Expires        time.Time       `json:"expires,omitzero"`
	Faults         []fault.Fault   `json:"faults,omitempty"`
	Backend        string          `json:"backend,omitempty"`
	URI            string          `json:"uri,omitempty"`
	Machines       []MachineStatus `json:"machines"`
	// EditedSteps are those whose inputs have changed since they passed.
	EditedSteps []step.Edit `json:"edited_steps,omitempty"`
}

// MachineStatus is one machine as it stands.
type MachineStatus struct {
	Name        string            `json:"name"`
	State       model.State       `json:"state"`
	IP          string            `json:"ip"`
	Networks    map[string]string `json:"networks"`
	SSH         SSHStatus         `json:"ssh"`
	Provisioned bool              `json:"provisioned"`
	Image       ImageStatus       `json:"image,omitzero"`
	// Networks6 has its IPv6 addresses, if it has any.
	Networks6 map[string]netip.Addr `json:"networks6,omitempty"`
	// Host is the member of a cluster that has it, and EngineName what the engine calls it.
	Host       string `json:"host,omitempty"`
	EngineName string `json:"engine_name,omitempty"`
	// Changes say how it differs from the machinefile, and Notes what is wrong with it.
	Changes []plan.Change `json:"changes,omitempty"`
	Notes   []string      `json:"notes,omitempty"`
}

// ImageStatus is what a machine was made from.
type ImageStatus struct {
	Source string `json:"source"`
	Digest string `json:"sha256"`
}

// SSHStatus is how to log in to a machine.
type SSHStatus struct {
	Host string `json:"host"`
	Port int    `json:"port"`
	User string `json:"user"`
	Key  string `json:"key"`
}

// ReadStatus reports on the machines without touching a guest or taking the lock.
func ReadStatus(ctx context.Context, f Folder, targets []string) (Status, error) {
	l, err := Open(ctx, f, Read)
	if err != nil {
		return Status{}, err
	}
	defer l.Close()
	chosen, err := l.Choose(targets)
	if err != nil {
		return Status{}, err
	}
	status := Status{Lab: l.File.Name, Machines: []MachineStatus{}}
	l.describeLab(&status)
	if len(l.Machines) > 0 {
		status.Backend, status.URI = l.Engine.Info().Backend, l.Engine.Info().URI
	}
	p := l.planToShow(ctx, plan.Input{Targets: plan.Names(chosen), Steps: l.File.Steps, Due: func(s machinefile.Step, passed bool) bool {
		return !passed && s.Run != machinefile.RunNever
	}})
	status.EditedSteps = l.tellEdits(ctx, plan.Names(chosen))
	guests := l.Guests()
	for _, d := range p.Targets {
		s := MachineStatus{Name: d.Name, State: d.State, Networks: map[string]string{}, Changes: d.Changes, Notes: d.Notes, Host: d.Found.Host, EngineName: d.Found.EngineName}
		if d.Made() && isCreated(d.Machine) {
			host := guests.Host(d.Record)
			s.IP, s.SSH = host.IP.String(), SSHStatus{host.SSH.Host, host.SSH.Port, host.SSH.User, host.SSH.KeyFile}
			s.Image = ImageStatus{d.Record.Image.Source, d.Record.Image.Digest}
			for network, ip := range host.Networks {
				s.Networks[network] = ip.String()
			}
			s.Networks6 = host.Networks6
			s.Provisioned = d.Record.Secured && len(d.Steps) == 0
		}
		if lost := l.DeadHelper(d.Machine); lost != "" {
			s.Notes = append(s.Notes, lost)
		}
		status.Machines = append(status.Machines, s)
	}
	return status, nil
}

// describeLab adds, and tells, what is true of the lab and not of one machine.
func (l *Lab) describeLab(status *Status) {
	status.Instance, status.Expires, status.Faults = l.State.Name(), l.Record.Expires, l.Faults()
	for _, other := range l.State.Instances() {
		if other.Name() != l.State.Name() {
			status.OtherInstances = append(status.OtherInstances, cmp.Or(other.Name(), state.DefaultInstance))
		}
	}
	if len(status.OtherInstances) > 0 {
		l.Emit.Notice("this folder has other instances, which --instance reaches: %s", strings.Join(status.OtherInstances, ", "))
	}
	if !status.Expires.IsZero() {
		l.Emit.Notice("`mctl prune` may remove this lab after %s", status.Expires.Local().Format(time.DateTime))
	}
	for _, inForce := range status.Faults {
		l.Emit.Notice("fault: %s", inForce)
	}
}
