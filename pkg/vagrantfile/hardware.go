package vagrantfile

import (
	"cmp"
	"math"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mctl/pkg/model"
)

const (
	libvirt    = "provider.libvirt."
	virtualBox = "provider.virtualbox."
)

// readHardware takes each size from libvirt's block, or else from another's.
func (c *converter) readHardware(m *machine) {
	otherDisks := c.readCustomizations(m)
	setting := func(names ...string) *value {
		var keys []string
		for _, provider := range []string{"libvirt", "virtualbox", "vmware_desktop", "vmware_fusion", "vmware_workstation", "parallels", "hyperv", "qemu", "utm"} {
			for _, name := range names {
				keys = append(keys, "provider."+provider+"."+name)
			}
		}
		return m.settings.take(keys...)
	}
	m.spec.set("cpus", integer(setting("--cpus", "cpus", "vmx.numvcpus"))).
		set("memory", size(setting("--memory", "memory", "vmx.memsize"), model.MiB, model.MiB))
	if nested := setting("nested", "--nested-hw-virt"); nested.String() != "off" {
		m.spec.set("nested", nested.ifTrue())
	}
	if firmware := setting("loader", "--firmware"); firmware != nil && !strings.Contains(strings.ToLower(firmware.text), "bios") {
		c.note(firmware.at, "the firmware is now the host's OVMF, without Secure Boot")
		m.spec.set("firmware", newText("uefi", firmware.at))
	}
	mode := m.settings.take(libvirt + "cpu_mode").asText()
	cpuModel := m.settings.take(libvirt + "cpu_model").asText()
	if mode.String() == "host-model" {
		cpuModel = mode
	}
	if mode.String() != "host-passthrough" { // which is the default, where it can work
		m.spec.set("cpu_model", cpuModel)
	}
	c.readDisks(m, otherDisks)
	c.readHypervisor(m)
}

// readCustomizations turns the options of modifyvm into settings, and returns
// the disks that VirtualBox is told to make.
func (c *converter) readCustomizations(m *machine) (disks []*value) {
	made := map[string]bool{}
	for _, customize := range m.takeCalls(virtualBox+"customize", "vm.customize") {
		words := customize.arg(len(customize.Args) - 1).list()
		if len(words) == 0 {
			continue
		}
		flags := newMap(customize.At)
		for i, word := range words {
			if name, attached, found := strings.Cut(word.text, "="); found && strings.HasPrefix(name, "--") {
				flags.set(name, newText(attached, word.at))
			} else if strings.HasPrefix(name, "--") {
				flags.set(name, words[min(i+1, len(words)-1)])
			}
		}
		stem := func(flag string) string {
			return strings.TrimSuffix(flags.get(flag).String(), filepath.Ext(flags.get(flag).String()))
		}
		if slices.Contains(newList(words...).strings(), "shareable") {
			c.noteSharedDisk(customize.At)
		}
		switch verb := words[0].text; {
		case verb == "modifyvm":
			for flag, v := range flags.fields() {
				m.settings.set(virtualBox+flag, v)
			}
		case (verb == "createhd" || verb == "createmedium") && cmp.Or(flags.get("--size"), flags.get("--sizebyte")) != nil:
			made[stem("--filename")] = true
			disks = append(disks, cmp.Or(diskSize(flags.get("--size"), model.MiB), diskSize(flags.get("--sizebyte"), 1)))
		case verb == "storageattach" && made[stem("--medium")], verb == "storagectl":
		case verb == "storageattach" && vdiSize(c.absolute(flags.get("--medium").String())) > 0:
			// A Vagrantfile creates a disk only if it is missing, so the size has to come from the disk's file.
			c.note(customize.At, "an existing VirtualBox disk becomes an empty one of its size")
			disks = append(disks, diskSize(newInt(vdiSize(c.absolute(flags.get("--medium").text)), customize.At), 1))
		default:
			c.note(customize.At, "virtualbox.customize %s has no equivalent", verb)
		}
	}
	return disks
}

// readHypervisor reads what Vagrant sets for each machine, and mctl for the lab.
func (c *converter) readHypervisor(m *machine) {
	take := func(name string) *value { return m.settings.take(libvirt + name).asText() }
	uri, session := take("uri"), take("qemu_use_session")
	host, user, viaSSH := take("host"), take("username"), take("connect_via_ssh")
	switch {
	case uri != nil:
	case host != nil && (viaSSH.isTrue() || host.text != "localhost" && host.text != "127.0.0.1"):
		address := url.URL{Scheme: "qemu+ssh", Host: host.text, Path: "/system"}
		if user != nil {
			address.User = url.User(user.text)
		}
		uri = newText(address.String(), host.at)
	case session.isTrue():
		uri = newText("qemu:///session", session.at)
	}
	if uri != nil && !regexp.MustCompile(`^qemu(\+unix)?:///(system|session)$|^qemu\+ssh://[^/?]+/system$`).MatchString(uri.text) {
		c.note(uri.at, "libvirt.uri is left out: write it as qemu:///system, qemu:///session or qemu+ssh://HOST/system")
		uri = nil
	}
	wanted := newMap(m.at).set("uri", uri).set("pool", take("storage_pool_name"))
	if driver := take("driver"); driver.String() == "qemu" {
		wanted.set("accel", newText("tcg", driver.at))
	}
	for key, v := range wanted.fields() {
		if first := c.libvirt.get(key); first == nil {
			c.libvirt.set(key, v)
		} else if !first.equal(v) {
			c.note(v.at, "a lab has one libvirt %s, so the first is used for all machines", key)
		}
	}
}

func integer(v *value) *value {
	if n, err := strconv.ParseFloat(strings.TrimSpace(v.String()), 64); err == nil {
		return newInt(int(n), v.at)
	}
	return v.asText()
}

func diskSize(v *value, unit model.Size) *value { return size(v, unit, model.GiB) }

// size writes a size in GiB if that is whole, or else in MiB. A bare number counts in unit in
// the Vagrantfile, and in machinefileUnit in the machinefile.
func size(v *value, unit, machinefileUnit model.Size) *value {
	parts := regexp.MustCompile(`^(\d+(?:\.\d+)?) *(?:([KMGT])I?)?B?$`).FindStringSubmatch(strings.ToUpper(strings.TrimSpace(v.String())))
	if parts == nil {
		return v.asText()
	}
	if parts[2] != "" {
		unit = model.KiB << (10 * strings.Index("KMGT", parts[2]))
	}
	number, _ := strconv.ParseFloat(parts[1], 64)
	mebibytes := int(math.Ceil(number * float64(unit) / float64(model.MiB)))
	result := newText(strconv.Itoa(mebibytes)+"MiB", v.at)
	if mebibytes%1024 == 0 {
		result.text = strconv.Itoa(mebibytes/1024) + "GiB"
	}
	if parts[2] != "" || unit == machinefileUnit {
		result.bare = v.text
	}
	return result
}
