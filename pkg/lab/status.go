package lab

import (
	"context"
	"slices"

	"mctl/pkg/hypervisor"
	"mctl/pkg/machinefile"
	"mctl/pkg/state"
)

// Status is a lab as it stands. Its JSON form is a contract.
type Status struct {
	Lab      string          `json:"lab"`
	Backend  string          `json:"backend,omitempty"`
	URI      string          `json:"uri,omitempty"`
	Machines []MachineStatus `json:"machines"`
}

// MachineStatus is one machine as it stands.
type MachineStatus struct {
	Name        string            `json:"name"`
	State       hypervisor.State  `json:"state"`
	IP          string            `json:"ip"`
	Networks    map[string]string `json:"networks"`
	SSH         SSHStatus         `json:"ssh"`
	Provisioned bool              `json:"provisioned"`
	Image       ImageStatus       `json:"image,omitzero"`
	// Changes say how it differs from the machinefile, and Notes what is amiss.
	Changes []Change `json:"changes,omitempty"`
	Notes   []string `json:"notes,omitempty"`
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

// Status reports on the machines without touching a guest or taking the lock.
func (l *Lab) Status(ctx context.Context, targets []string) (Status, error) {
	if err := l.open(ctx, read); err != nil {
		return Status{}, err
	}
	chosen, err := l.choose(targets)
	if err != nil {
		return Status{}, err
	}
	status := Status{Lab: l.file.Name, Machines: []MachineStatus{}}
	var volumes []string
	if len(l.machines) > 0 && l.hv != nil {
		status.Backend, status.URI = string(l.hv.Address().Backend), l.hv.Address().String()
		// A pool that is stopped, as after a reboot, says nothing of its volumes.
		volumes, _ = l.hv.Volumes(ctx, l.record.Backend.Pool)
	}
	passed := map[string][]string{}
	for _, m := range chosen {
		passed[m.name] = m.record.Provisioned
	}
	pending := l.pendingSteps(l.file.Steps, passed, func(step machinefile.Step, passed bool) bool { return !passed && step.Run != machinefile.RunNever })
	for _, m := range chosen {
		s := MachineStatus{Name: m.name, State: m.state, Networks: map[string]string{}, Changes: l.changes(m), Notes: l.notes(m, volumes)}
		if m.made() && m.state != hypervisor.NotCreated {
			if lost := l.unplugged(ctx, m); lost != "" {
				s.Notes = append(s.Notes, "it has lost its network "+lost)
			}
			host := l.host(m)
			s.IP, s.SSH = host.IP.String(), SSHStatus{host.SSH.Host, host.SSH.Port, host.SSH.User, host.SSH.KeyFile}
			s.Image = ImageStatus{m.record.Image.Source, m.record.Image.Digest}
			for network, ip := range host.Networks {
				s.Networks[network] = ip.String()
			}
			s.Provisioned = m.record.Secured && len(pending[m.name]) == 0
			if lost := l.deadHelper(m); lost != "" {
				s.Notes = append(s.Notes, lost)
			}
		}
		status.Machines = append(status.Machines, s)
	}
	return status, nil
}

func (l *Lab) notes(m machine, volumes []string) []string {
	var notes []string
	if _, declared := l.file.Machine(m.name); !declared {
		notes = append(notes, "left over: not in the machinefile")
	}
	switch {
	case m.lost != nil:
		notes = append(notes, "can only be destroyed: "+m.lost.Error())
	case m.record.Doomed:
		notes = append(notes, "partly destroyed")
	case !m.made() && m.state.Active():
		notes = append(notes, "not fully created")
	case !m.made():
	case m.domain.Starting:
		notes = append(notes, "libvirt is still starting it; if that lasts, `mctl up` starts it anew")
	case slices.Contains(l.record.Restoring.Machines, m.name):
		notes = append(notes, "its restore has not ended; if that was cut off, `mctl up` finishes it")
	case volumes != nil && !slices.Contains(volumes, l.owner().Volume(m.name, hypervisor.RootVolume)) && !slices.Contains(volumes, m.record.Image.Base):
		notes = append(notes, "its disk is not in the pool, which may not be mounted")
	case volumes != nil && !slices.Contains(volumes, l.owner().Volume(m.name, hypervisor.RootVolume)):
		notes = append(notes, "its disk was removed")
	case volumes != nil && !slices.Contains(volumes, m.record.Image.Base):
		notes = append(notes, "the image under its disk was removed")
	case volumes != nil && slices.ContainsFunc(m.record.Disks, func(disk state.Disk) bool {
		return !slices.Contains(volumes, l.owner().Volume(m.name, hypervisor.DiskVolume(disk)))
	}):
		notes = append(notes, "one of its further disks was removed")
	case m.state == hypervisor.NotCreated:
		notes = append(notes, "its domain was removed; `mctl up` restores it from its disk")
	case m.state == hypervisor.Running && !m.record.Ready:
		notes = append(notes, "not ready")
	}
	return notes
}

// deadHelper says what a running machine has lost with a helper process, or nothing.
func (l *Lab) deadHelper(m machine) string {
	// Another user's or client's helpers cannot be seen from here.
	if !m.reachable() || m.domain.Starting || m.domain.Owner.User != l.place.User || m.domain.Owner.Client != l.place.Client {
		return ""
	}
	if lost := l.fabric.DeadHelper(m.record); lost != "" {
		return lost + "; `mctl up` starts that again"
	}
	return ""
}
