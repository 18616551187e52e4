package cache

import (
	"context"
	"maps"
	"slices"

	"mctl/pkg/guest"
	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/state"
	"mctl/pkg/step"
	"mctl/pkg/step/folders"
	"mctl/pkg/step/hook"
)

// bootSources returns what a lab is made from that has booted, run its hooks and got its synced folders.
func (r Request) bootSources(ctx context.Context) (inputs.Sources, error) {
	settings := r.Vars()
	settings["mctl's set-up of guests"] = inputs.Digest(guest.Recipe())
	settings["the backend"] = inputs.Digest(inputs.JSON(state.Site{URI: r.Site.URI, Pool: r.Site.Pool, Home: r.Site.Home}))
	settings["the host's hypervisor or CPU"] = r.Compatibility.Host
	settings["the list of machines"] = inputs.Digest(machinefile.Names(r.File.Machines)...)
	settings["the networks"] = inputs.Digest(inputs.JSON(r.File.Networks))
	for _, m := range r.Machines {
		config, _ := r.File.Machine(m.Name)
		settings["the image of "+m.Name] = m.Image.Digest
		settings["the settings of "+m.Name] = inputs.Digest(inputs.JSON(r.portable(config)), inputs.DigestOfVars(config.CloudInit))
	}
	all := inputs.Sources{Settings: settings, MayHoldOutputs: true}
	for _, action := range []step.Action{hook.Action{Event: model.BeforeBoot}, hook.Action{Event: model.AfterReady}, folders.Action{Machines: r.names()}} {
		in, err := action.Inputs(ctx, r.Project)
		if err != nil {
			return all, err
		}
		maps.Copy(all.Settings, in.Settings)
		all.Mounted, all.Synced = append(all.Mounted, in.Mounted...), append(all.Synced, in.Synced...)
	}
	return all, nil
}

// sharedSources returns the folders whose files reach the guests after every step.
func (r Request) sharedSources(ctx context.Context) (inputs.Sources, error) {
	in, err := folders.Action{Machines: r.names(), TwoWayOnly: true}.Inputs(ctx, r.Project)
	return in.Sources, err
}

func (r Request) names() (names []string) {
	for _, m := range r.Machines {
		names = append(names, m.Name)
	}
	return names
}

// portable leaves out what is counted elsewhere, and what two copies of a lab have to differ in.
func (r Request) portable(m machinefile.Machine) machinefile.Machine {
	m.Image, m.Vars, m.CloudInit, m.SSH.PrivateKey = "", nil, nil, r.Label(m.SSH.PrivateKey)
	m.Ports, m.Syncs = slices.Clone(m.Ports), slices.Clone(m.Syncs)
	for i, port := range m.Ports {
		m.Ports[i] = model.Port{Guest: port.Guest, Protocol: port.Protocol}
	}
	for i, folder := range m.Syncs {
		m.Syncs[i].From = r.Label(folder.From)
	}
	return m
}
