package cache

import (
	"context"
	"slices"

	"mctl/pkg/guest"
	"mctl/pkg/inputs"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/state"
	"mctl/pkg/step"
	"mctl/pkg/step/hook"
)

var bootEvents = []model.HookEvent{model.BeforeBoot, model.AfterReady}

// bootInputs returns what a lab is made from that has booted and run its hooks. It is the same on any
// host. The synced files are no part of it, because a restored lab is given those that differ.
func (r Request) bootInputs(ctx context.Context) (all step.Inputs, _ error) {
	all.Add(inputs.Sources{Settings: map[string]string{
		"mctl's set-up of guests": inputs.Digest(guest.Recipe()),
		"the list of machines":    inputs.Digest(machinefile.Names(r.File.Machines)...),
		"the networks":            inputs.Digest(inputs.JSON(r.File.Networks)),
	}})
	for _, m := range r.Machines {
		config, _ := r.File.Machine(m.Name)
		name, settings, cloudInit := "the settings of "+m.Name, inputs.JSON(r.portable(config)), inputs.DigestOfVars(config.CloudInit)
		all.Settings["the image of "+m.Name], all.Settings[name] = m.Image.Digest, inputs.Digest(settings, cloudInit)
		all.Parts[name] = inputs.PartsOfJSON(settings)
		all.Parts[name]["cloud_init"] = cloudInit
	}
	if len(r.File.CACertificates) > 0 {
		all.Settings["the list of CA certificates"] = inputs.Digest(r.File.CACertificates...)
	}
	if r.Compatibility.NoMemory != "" {
		all.Settings["the restart after each cached step"] = "yes"
	}
	for _, event := range bootEvents {
		in, err := hook.Action{Event: event}.Inputs(ctx, r.Project)
		if err != nil {
			return all, err
		}
		all.Add(in.Sources)
	}
	return all, nil
}

// fit returns what a checkpoint needs of the host.
func (r Request) fit(withMemory bool) inputs.Set {
	backend := state.Site{URI: r.Site.URI, Pool: r.Site.Pool, Home: r.Site.Home}
	settings := map[string]string{"the backend": inputs.Digest(inputs.JSON(backend))}
	if withMemory {
		settings["the host's hypervisor or CPU"] = r.Compatibility.Host
	}
	return inputs.Set{Settings: settings}
}

// hasHostHooks reports whether commands run on the host between the look-up and the first step.
func (r Request) hasHostHooks() bool {
	return slices.ContainsFunc(r.File.Hooks, func(h machinefile.Hook) bool { return !h.InGuest && slices.Contains(bootEvents, h.Event) })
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
