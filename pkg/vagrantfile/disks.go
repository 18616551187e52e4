package vagrantfile

import (
	"cmp"
	"encoding/binary"
	"os"
	"slices"
	"strconv"
	"strings"

	"mctl/pkg/model"
)

// vdiSize returns the capacity of a VirtualBox disk, or 0.
func vdiSize(path string) int {
	const signatureAt, signature, sizeAt = 0x40, 0xbeda107f, 0x170
	file, err := os.Open(path)
	if err != nil {
		return 0
	}
	defer file.Close()
	header := make([]byte, sizeAt+8)
	if _, err := file.ReadAt(header, 0); err != nil || binary.LittleEndian.Uint32(header[signatureAt:]) != signature {
		return 0
	}
	return int(binary.LittleEndian.Uint64(header[sizeAt:]))
}

func (c *converter) readDisks(m *machine, otherDisks []*value) {
	root := cmp.Or(diskSize(m.settings.take(libvirt+"machine_virtual_size"), model.GiB), diskSize(m.settings.take("disksize.size"), model.MiB))
	named := newMap(m.at)
	for i, disk := range m.takeCalls("vm.disk") {
		options := disk.options()
		name, capacity := options.take("name"), diskSize(options.take("size"), 1)
		switch {
		case disk.arg(0).String() != "disk" || capacity == nil:
			c.note(disk.At, "vm.disk has an equivalent only for an empty disk with a size")
			continue
		case options.take("primary").isTrue():
			root = cmp.Or(root, capacity)
		default:
			named.set(cmp.Or(name.String(), strconv.Itoa(i)), capacity)
		}
		c.noteUnsupported(options, "vm.disk: ")
	}
	disks, rootBus := c.readStorage(m), m.settings.take(libvirt+"disk_bus").String()
	otherDisks = append(otherDisks, named.items...)
	if len(disks) == 0 {
		// SCSI gives the same names as VirtualBox's SATA, and every cloud image has a driver for it.
		for _, capacity := range otherDisks {
			disks, rootBus = append(disks, newMap(capacity.at).set("size", capacity).set("bus", newText("scsi", capacity.at))), "sata"
		}
	} else if len(otherDisks) > 0 {
		c.note(otherDisks[0].at, "this disk is left out, since the block for libvirt has its own")
	}
	if i := slices.IndexFunc(disks, func(disk *value) bool { return disk.get("bus") != nil }); i >= 0 && rootBus != "" && rootBus != "virtio" {
		disks = slices.Insert(disks, i, c.placeholders(m, disks[i].get("bus"))...)
	}
	m.spec.set("disk", root).set("disks", newList(disks...))
}

// placeholders returns tiny disks that take the names which the box's own disks had, so that the
// further ones keep theirs. Ubuntu's boxes have a second disk, for cloud-init.
func (c *converter) placeholders(m *machine, bus *value) (disks []*value) {
	names := []string{"sda"}
	if strings.HasPrefix(m.box, "ubuntu/") && c.mentions(`\bsdc\d*\b`) && !c.mentions(`\bsdb\d*\b`) {
		names = append(names, "sdb")
	}
	for _, name := range names {
		disks = append(disks, newMap(bus.at).set("size", newText("1MiB", bus.at)).set("serial", newText("holds-"+name, bus.at)).set("bus", bus.clone()).set("placeholder", newBool(true, bus.at)))
	}
	c.note(bus.at, "where the root disk is now /dev/vda, a placeholder holds %s, so that the further disks keep their names", strings.Join(names, " and another "))
	return disks
}

// readStorage returns the disks in the block for libvirt.
func (c *converter) readStorage(m *machine) (disks []*value) {
	for _, storage := range m.takeCalls(libvirt + "storage") {
		options := storage.options()
		if device := options.take("device").String(); device == "cdrom" || device == "floppy" {
			c.note(storage.At, "a %s drive has no equivalent", device)
			continue
		}
		disk := newMap(storage.At).set("size", diskSize(cmp.Or(options.take("size"), newText("10G", storage.At)), model.GiB)).set("serial", options.take("serial").asText())
		switch bus := options.take("bus").asText(); bus.String() {
		case "", "virtio":
		case "sata":
			disk.set("bus", bus)
			if m.spec.get("image").text == "debian/12" {
				c.stop(bus.at, "the image debian/12 has no driver for a SATA disk: `bus: scsi` gives it the same name")
			}
		default:
			disk.set("bus", newText("scsi", bus.at))
		}
		path := options.take("path").String()
		c.diskFiles[path] = cmp.Or(c.diskFiles[path], m)
		if options.take("shareable").isTrue() || path != "" && c.diskFiles[path] != m {
			c.noteSharedDisk(storage.At)
		}
		c.noteUnneeded(options, "libvirt.storage: ", "type", "allow_existing")
		c.noteUnsupported(options, "libvirt.storage: ")
		if len(disk.items) == 1 {
			disk = disk.items[0]
		}
		disks = append(disks, disk)
	}
	return disks
}

func (c *converter) noteSharedDisk(at Place) {
	c.stop(at, "machines cannot share a disk, so each now has its own, and will not see what the others write")
}
