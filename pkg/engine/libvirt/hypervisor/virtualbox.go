package hypervisor

import "libvirt.org/go/libvirtxml"

// The system in a VirtualBox box often has its network set up for a NIC called enp0s3, and may have no
// driver for virtio. This file gives it a NIC that it knows, under that name.

// firstSlots returns the PCI slots of the first NIC and of the root disk.
func (s Spec) firstSlots() (nic, root uint) {
	if s.Image.VirtualBox {
		return slotRoot, slotFirstNIC
	}
	return slotFirstNIC, slotRoot
}

// nameNICsByPath turns hotplug off, with which the guest would name a NIC after its slot, as ens3.
func (s Spec) nameNICsByPath(d *libvirtxml.Domain) {
	const optionSince = 7_009_000
	if s.Image.VirtualBox && s.Platform.board().machine == "pc" && s.Platform.Libvirt >= optionSince {
		d.Devices.Controllers = append(d.Devices.Controllers, libvirtxml.DomainController{
			Type: "pci", Index: new(uint), Model: "pci-root",
			PCI: &libvirtxml.DomainControllerPCI{Target: &libvirtxml.DomainControllerPCITarget{Hotplug: "off"}},
		})
	}
}

// nicDevice returns QEMU's name for the model of a machine's NICs.
func nicDevice(e1000 bool) string {
	if e1000 {
		return "e1000"
	}
	return "virtio-net-pci"
}
