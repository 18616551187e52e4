package hypervisor

import (
	"cmp"

	"libvirt.org/go/libvirtxml"

	"mctl/pkg/model"
)

// disksOnController is as many as a SATA controller has ports for.
const disksOnController = 6

// ideDisks is how many the board has ports for.
const ideDisks = 4

// addDisks adds the root disk and the further ones. The guest finds those of one bus in their order.
func (s Spec) addDisks(d *libvirtxml.Domain) {
	_, rootSlot := s.firstSlots()
	s.addDiskOn(d, s.Image.Bus, disk(s.path(RootVolume), "qcow2", "vda", rootSlot))
	for i, further := range s.Disks {
		def := disk(s.path(DiskVolume(further)), "qcow2", furtherDevice(i), uint(slotFirstDisk+i))
		def.Serial = further.Serial
		// All that the guest calls sdX go on one bus, or the root disk might not be sda.
		if further.Bus != model.Virtio {
			further.Bus = cmp.Or(s.Image.Bus, further.Bus)
		}
		s.addDiskOn(d, further.Bus, def)
	}
}

// addDiskOn adds a disk that is defined as a virtio one. On another bus it gets the next free port,
// and a controller that has to be added takes the disk's PCI slot.
func (s Spec) addDiskOn(d *libvirtxml.Domain, bus model.Bus, def libvirtxml.DomainDisk) {
	var earlier uint
	for _, other := range d.Devices.Disks {
		if other.Target.Bus == bus.String() {
			earlier++
		}
	}
	if bus == model.IDE && (earlier == ideDisks || s.Platform.board().machine != "pc") {
		s.addDiskOn(d, model.SATA, def)
		return
	}
	slot := def.Address
	def.Target.Bus = bus.String()
	switch bus {
	case model.SCSI:
		def.Address = &libvirtxml.DomainAddress{Drive: &libvirtxml.DomainAddressDrive{Controller: new(uint), Target: &earlier, Unit: new(uint)}}
		if earlier == 0 {
			d.Devices.Controllers = append(d.Devices.Controllers, libvirtxml.DomainController{Type: "scsi", Index: new(uint), Model: "virtio-scsi", Address: slot})
		}
	case model.SATA:
		controller, port := earlier/disksOnController, earlier%disksOnController
		if s.Platform.q35 {
			controller++ // the first is the chipset's, in a slot that the guest finds last
		}
		def.Address = &libvirtxml.DomainAddress{Drive: &libvirtxml.DomainAddressDrive{Controller: &controller, Unit: &port}}
		if port == 0 {
			d.Devices.Controllers = append(d.Devices.Controllers, libvirtxml.DomainController{Type: "sata", Index: &controller, Address: slot})
		}
	case model.IDE:
		def.Address = &libvirtxml.DomainAddress{Drive: &libvirtxml.DomainAddressDrive{Controller: new(uint), Bus: new(earlier / 2), Unit: new(earlier % 2)}}
	case model.Virtio:
	}
	d.Devices.Disks = append(d.Devices.Disks, def)
}
