package image

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"mctl/pkg/model"
)

// ovfFile describes the machine in a VirtualBox box.
const ovfFile = "box.ovf"

// Hardware is what the system in a VirtualBox box was installed on, and so is sure to have drivers
// and settings for. Its JSON form is part of the store's format.
type Hardware struct {
	Bus model.Bus `json:"bus"` // of the box's disks
	// E1000 says that its NICs are Intel's, and not virtio.
	E1000 bool `json:"e1000"`
	UEFI  bool `json:"uefi"`
}

// ovfXML is what mctl reads of an OVF, of version 1 or 2.
type ovfXML struct {
	Files []struct {
		ID   string `xml:"id,attr"`
		Href string `xml:"href,attr"`
	} `xml:"References>File"`
	Disks []struct {
		ID   string `xml:"diskId,attr"`
		File string `xml:"fileRef,attr"`
	} `xml:"DiskSection>Disk"`
	Items        []ovfItem `xml:"VirtualSystem>VirtualHardwareSection>Item"`
	StorageItems []ovfItem `xml:"VirtualSystem>VirtualHardwareSection>StorageItem"`
	Firmware     ovfTyped  `xml:"VirtualSystem>Machine>Hardware>Firmware"`
	// Adapters has the first NIC first.
	Adapters []ovfTyped `xml:"VirtualSystem>Machine>Hardware>Network>Adapter"`
}

type ovfTyped struct {
	Type string `xml:"type,attr"`
}

// An ovfItem is a device, such as a controller or a disk on one.
type ovfItem struct {
	InstanceID, Parent, HostResource string
	ResourceType, ResourceSubType    string
	AddressOnParent                  string
}

// parseOVF returns a box's disks, the one that it boots from first, and its hardware.
func parseOVF(data []byte) (disks []boxDisk, hardware Hardware, err error) {
	var o ovfXML
	if err := xml.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &o); err != nil {
		return nil, hardware, damaged(fmt.Errorf("%s: %w", ovfFile, err))
	}
	items := slices.Concat(o.Items, o.StorageItems)
	find := func(matches func(ovfItem) bool) ovfItem {
		if i := slices.IndexFunc(items, matches); i >= 0 {
			return items[i]
		}
		return ovfItem{}
	}
	drives, controllers := map[string]ovfItem{}, []string{}
	for _, disk := range o.Disks {
		for _, file := range o.Files {
			if file.ID != disk.File {
				continue
			}
			name, err := localName(file.Href)
			if err != nil {
				return nil, hardware, err
			}
			drives[name] = find(func(i ovfItem) bool { return path.Base(i.HostResource) == disk.ID })
			disks, controllers = append(disks, boxDisk{path: name}), append(controllers, drives[name].Parent)
			break
		}
	}
	if len(disks) == 0 {
		return nil, hardware, damaged(errors.New(ovfFile + " names no disk"))
	}
	slices.SortStableFunc(disks, func(a, b boxDisk) int {
		one, other := drives[a.path], drives[b.path]
		return cmp.Or(slices.Index(controllers, one.Parent)-slices.Index(controllers, other.Parent),
			len(one.AddressOnParent)-len(other.AddressOnParent), cmp.Compare(one.AddressOnParent, other.AddressOnParent))
	})

	// QEMU has none of VirtualBox's other controllers, and nearly every system has a driver for SATA.
	const ideController = "5"
	hardware.Bus = model.SATA
	switch controller := find(func(i ovfItem) bool { return i.InstanceID == drives[disks[0].path].Parent }); {
	case controller.ResourceType == ideController:
		hardware.Bus = model.IDE
	case strings.Contains(strings.ToLower(controller.ResourceSubType), "virtio"):
		hardware.Bus = model.SCSI
	}
	hardware.E1000 = len(o.Adapters) == 0 || !strings.EqualFold(o.Adapters[0].Type, "virtio")
	hardware.UEFI = strings.HasPrefix(o.Firmware.Type, "EFI")
	return disks, hardware, nil
}
