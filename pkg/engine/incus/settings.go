package incus

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"mctl/pkg/engine"
	"mctl/pkg/engine/incus/api"
	"mctl/pkg/model"
	"mctl/pkg/plan/ipam"
)

// installAgent gives a cloud image Incus's agent, without which the API has no way into a VM.
//
//go:embed scripts/agent.sh
var installAgent string

// lacksBIOS reports whether Incus of that version looks for a BIOS only where Debian and Ubuntu have
// none. Ubuntu 24.04 has such a one.
func lacksBIOS(version string) bool {
	return strings.HasPrefix(version, "0.") || slices.Contains([]string{"6.0.0", "6.0.1", "6.0.2", "6.0.3"}, version)
}

func instanceType(kind model.Kind) string {
	if kind == model.Container {
		return "container"
	}
	return "virtual-machine"
}

// settings returns a machine as Incus is to have it. It takes nothing from a profile, so that a
// machinefile gives the same lab on every cluster.
func (l lab) settings(spec engine.Definition) api.Settings {
	m := spec.Machine
	s := api.Settings{
		Description: "Machine " + m.Name + " of an mctl lab", Profiles: []string{},
		Config: api.Config{
			labKey: l.label.ID, slugKey: l.label.Slug, machineKey: m.Name, uuidKey: m.UUID, restsOnKey: m.Checkpoint, checkpointKey: "",
			"limits.cpu": strconv.Itoa(m.CPUs), "limits.memory": strconv.FormatInt(int64(m.Memory), 10),
			userDataKey: string(spec.Seed["user-data"]),
		},
		Devices: map[string]api.Device{
			"root": {"type": "disk", "path": "/", "pool": l.label.Storage},
			"eth0": l.nic(spec.Networks, model.Management, m.MAC, m.IP),
		},
	}
	for i, nic := range m.NICs {
		s.Devices[fmt.Sprintf("eth%d", i+1)] = l.nic(spec.Networks, nic.Network, nic.MAC, nic.Address.Addr())
	}
	if m.Disk > 0 {
		s.Devices["root"]["size"] = strconv.FormatInt(int64(m.Disk), 10)
	}
	if m.Kind == model.Container {
		s.Config["security.nesting"] = strconv.FormatBool(m.Nested)
		for i, name := range interfaceNames(m) {
			s.Devices[fmt.Sprint("eth", i)]["name"] = name
		}
		return s
	}
	s.Config["security.secureboot"] = "false"
	s.Config["security.csm"] = strconv.FormatBool(m.Firmware == model.BIOS && l.e.architecture() == "x86_64")
	if !m.Image.Native {
		s.Config[metaDataKey], s.Config["cloud-init.network-config"] = string(spec.Seed["meta-data"]), string(spec.Seed["network-config"])
		s.Config["cloud-init.vendor-data"] = installAgent
		s.Devices["root"]["io.bus"] = "virtio-blk"
		s.Devices["seed"] = api.Device{"type": "disk", "source": "cloud-init:config"}
	}
	s.Devices["agent"] = api.Device{"type": "disk", "source": "agent:config"}
	return s
}

// interfaceNames returns what a container calls its NICs: as the machinefile does, or the first ethN that is free.
func interfaceNames(m model.Spec) []string {
	names := []string{"eth0"}
	for _, nic := range m.NICs {
		names = append(names, nic.Interface)
	}
	for i := range names {
		for n := 1; names[i] == ""; n++ {
			if name := fmt.Sprint("eth", n); !slices.Contains(names, name) {
				names[i] = name
			}
		}
	}
	return names
}

func (l lab) nic(networks []model.Network, name, mac string, ip netip.Addr) api.Device {
	nic := api.Device{"type": "nic", "hwaddr": mac}
	switch network, _ := ipam.Find(networks, name); network.Mode {
	case model.ModeBridge:
		nic["nictype"], nic["parent"] = "bridged", network.Bridge
	case model.ModeExternal:
		nic["network"] = network.External
	default:
		nic["network"] = l.bridgeName(name)
		if hasDHCP(network) {
			nic["ipv4.address"] = ip.String()
		}
	}
	return nic
}

// reserveAddresses tells Incus a machine's static addresses on external networks, so that it gives them
// to nobody else. It takes them only where it hands out addresses itself.
func (l lab) reserveAddresses(ctx context.Context, spec engine.Definition, s api.Settings) error {
	for i, nic := range spec.Machine.NICs {
		declared, _ := ipam.Find(spec.Networks, nic.Network)
		if declared.Mode != model.ModeExternal || !nic.Address.IsValid() {
			continue
		}
		network, err := get[api.Network](ctx, l.e, api.At("networks", declared.External))
		if err != nil {
			return fmt.Errorf("network %s: %w", nic.Network, err)
		}
		subnet, _ := netip.ParsePrefix(network.Config["ipv4.address"]) // it may have none
		if subnet.Contains(nic.Address.Addr()) && cmp.Or(network.Config["ipv4.dhcp"], "true") == "true" {
			s.Devices[fmt.Sprint("eth", i+1)]["ipv4.address"] = nic.Address.Addr().String()
		}
	}
	return nil
}

// apply puts mctl's settings among an instance's. What others have set stays.
func apply(next *api.Settings, wanted api.Settings, copied bool) {
	if _, has := withoutHostKeys(next.Config[userDataKey]); !has {
		defer removeHostKeys(next) // its guest has them already
	}
	for key, value := range wanted.Config {
		// Incus takes new user data for a new instance, so the cloud-init of its own images would begin again.
		if key == userDataKey && next.Config[key] != "" && wanted.Config[metaDataKey] == "" {
			continue
		}
		if next.Config[key] = value; value == "" {
			delete(next.Config, key)
		}
	}
	if copied {
		// The image's templates would put the instance's name into /etc/hostname and /etc/hosts.
		delete(next.Config, "volatile.apply_template")
	}
	maps.DeleteFunc(next.Devices, func(name string, _ api.Device) bool { return isOwnNIC(name) })
	maps.Copy(next.Devices, wanted.Devices)
}

func isOwnNIC(device string) bool {
	number, found := strings.CutPrefix(device, "eth")
	_, err := strconv.Atoi(number)
	return found && err == nil
}
