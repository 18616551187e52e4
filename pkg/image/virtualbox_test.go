package image

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mctl/pkg/event"
	"mctl/pkg/model"
)

const (
	virtualBoxMetadata = `{"provider": "virtualbox"}`
	sataItem           = "<rasd:ResourceSubType>AHCI</rasd:ResourceSubType><rasd:ResourceType>20</rasd:ResourceType>"
)

// ovfOf describes a machine whose disks are on one controller, the last of them on its first port.
func ovfOf(controller, machine string, disks ...string) string {
	var files, section, drives string
	for i, name := range disks {
		files += fmt.Sprintf(`<File ovf:id="file%d" ovf:href="%s"/>`, i, name)
		section += fmt.Sprintf(`<Disk ovf:diskId="vmdisk%d" ovf:fileRef="file%[1]d"/>`, i)
		drives += fmt.Sprintf(`<Item><rasd:AddressOnParent>%d</rasd:AddressOnParent><rasd:HostResource>/disk/vmdisk%d</rasd:HostResource>
			<rasd:Parent>4</rasd:Parent><rasd:ResourceType>17</rasd:ResourceType></Item>`, len(disks)-1-i, i)
	}
	return `<?xml version="1.0"?><Envelope xmlns="urn:envelope" xmlns:ovf="urn:envelope" xmlns:rasd="urn:rasd" xmlns:vbox="urn:vbox">
		<References>` + files + `</References><DiskSection>` + section + `</DiskSection><VirtualSystem><VirtualHardwareSection>
		<Item><rasd:InstanceID>3</rasd:InstanceID><rasd:ResourceType>5</rasd:ResourceType></Item>
		<Item><rasd:InstanceID>4</rasd:InstanceID>` + controller + `</Item>` + drives +
		`</VirtualHardwareSection><vbox:Machine><Hardware>` + machine + `</Hardware></vbox:Machine></VirtualSystem></Envelope>`
}

func vmdkOf(t *testing.T, subformat string, content []byte) []byte {
	t.Helper()
	dir := filepath.Dir(putImage(t, content))
	run(t, dir, "qemu-img", "convert", "-f", "raw", "-O", "vmdk", "-o", "subformat="+subformat, "image", "disk.vmdk")
	return get(t, dir+"/disk.vmdk")
}

// withFooter turns QEMU's stream into one as VirtualBox writes it, whose real header comes last.
func withFooter(vmdk []byte) []byte {
	marker := func(sectors uint64, kind uint32) []byte {
		sector := make([]byte, sectorSize)
		binary.LittleEndian.PutUint64(sector, sectors)
		binary.LittleEndian.PutUint32(sector[12:], kind)
		return sector
	}
	padding := make([]byte, -len(vmdk)&(sectorSize-1))
	return slices.Concat(patched(vmdk, 56, strings.Repeat("\xff", 8)), padding, marker(1, 3), vmdk[:sectorSize], marker(0, 0))
}

func wantGuestSees(t *testing.T, disk Image, content []byte) {
	t.Helper()
	run(t, "", "qemu-img", "compare", "-f", disk.Format, "-F", "raw", disk.Disk, putImage(t, content))
}

func unpackedAt(t *testing.T, dir string, entries ...entry) string {
	for _, e := range entries {
		put(t, filepath.Join(dir, e.name), e.data)
	}
	return dir
}

func TestAVirtualBoxBoxIsConvertedOnceWithAllItsDisks(t *testing.T) {
	t.Parallel()
	root, data := rawDisk(256<<10), noise(128<<10)
	box := []entry{
		{name: "./z root.vmdk", data: withFooter(vmdkOf(t, "streamOptimized", root))}, {name: "data.vmdk", data: vmdkOf(t, "monolithicSparse", data)},
		file("box.ovf", ovfOf(sataItem, "", "data.vmdk", "z root.vmdk")), file("vagrant_private_key", "key"), file("metadata.json", virtualBoxMetadata),
	}
	home := t.TempDir()
	unpackedAt(t, home+"/boxes/acme-VAGRANTSLASH-old/1.0/amd64/virtualbox", box...)
	for name, source := range map[string]string{
		"tar.gz": putImage(t, gzipOf(t, tarOf(t, box...))), "zip": putImage(t, zipOf(t, box...)), "no metadata": putImage(t, tarOf(t, box[:4]...)),
		"folder": unpackedAt(t, t.TempDir(), box...), "VAGRANT_HOME": "acme/old",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, conversions := newTestStore(t), 0
			for range 2 {
				asked := request(t, source, map[string]string{"VAGRANT_HOME": home})
				asked.Emit = func(e event.Event) { conversions += strings.Count(e.Message, "converting") }
				image, err := s.Resolve(t.Context(), asked)
				check(t, err)
				if image.Kind != Box || len(image.Further) != 1 || *image.VirtualBox != (Hardware{Bus: model.SATA, E1000: true}) || conversions != 2 {
					t.Fatalf("after %d conversions: %+v", conversions, image)
				}
				wantGuestSees(t, image, root)
				wantGuestSees(t, image.Further[0], data)
				wantPrivateKey(t, image, "key")
				if left, _ := os.ReadDir(filepath.Dir(image.Disk)); len(left) != 3 {
					t.Errorf("the store has %v", left)
				}
			}
		})
	}
}

func TestAVirtualBoxBoxGetsTheHardwareThatItHasDriversFor(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		controller, machine, modules string
		want                         Hardware
	}{
		{"<rasd:ResourceType>5</rasd:ResourceType>", `<Network><Adapter type="82540EM"/><Adapter type="virtio"/></Network>`, "", Hardware{model.IDE, true, false}},
		{"<rasd:ResourceSubType>lsilogic</rasd:ResourceSubType>", `<Firmware type="EFI64"/>`, "", Hardware{model.SATA, true, true}},
		{"<rasd:ResourceSubType>VirtioSCSI</rasd:ResourceSubType>", `<Network><Adapter type="virtio"/></Network>`, "", Hardware{model.SCSI, false, false}},
		{sataItem, "", "block/virtio_blk.ko ata/ahci.ko", Hardware{model.SATA, true, false}},
		{sataItem, "", "block/virtio_blk.ko", Hardware{model.Virtio, false, false}},
	} {
		image := resolve(t, newTestStore(t), putImage(t, tarOf(t, file("box.ovf", ovfOf(c.controller, c.machine, "a.vmdk")),
			entry{name: "a.vmdk", data: vmdkOf(t, "streamOptimized", patched(rawDisk(64<<10), 4096, c.modules))})))
		if *image.VirtualBox != c.want || image.Layout().UEFIOnly != c.want.UEFI {
			t.Errorf("%+v gave %+v", c, *image.VirtualBox)
		}
	}
}

func TestAVMDKThatIsNotWholeOrNamesAnotherFileIsRefused(t *testing.T) {
	t.Parallel()
	stream, sparse := vmdkOf(t, "streamOptimized", rawDisk(256<<10)), vmdkOf(t, "monolithicSparse", rawDisk(256<<10))
	dir := t.TempDir()
	put(t, dir+"/parent.vmdk", sparse)
	run(t, dir, "qemu-img", "create", "-f", "vmdk", "-b", dir+"/parent.vmdk", "-F", "vmdk", "child.vmdk")
	child, footed := get(t, dir+"/child.vmdk"), withFooter(stream)
	flat := "# Disk DescriptorFile\ncreateType=\"monolithicFlat\"\nRW 8 FLAT \"" + dir + "/parent.vmdk\" 0\n\x00"
	zero := string(make([]byte, 8))
	for name, c := range map[string]struct {
		vmdk []byte
		want string
	}{
		"a descriptor":         {[]byte(flat), "names other files"},
		"a parent":             {child, "names other files"},
		"a hidden parent":      {patched(child, 28, zero+zero), "names other files"},
		"another extent":       {patched(sparse, 512, flat), "names other files"},
		"no data of its own":   {patched(sparse, 12, zero), "names other files"},
		"a cut stream":         {stream[:len(stream)/2], "cut off"},
		"a cut footer":         {footed[:len(footed)-512], "cut off"},
		"a cut grain":          {sparse[:len(sparse)-512], "cut off"},
		"a cut header":         {sparse[:30], "cut off"},
		"impossible sizes":     {patched(sparse, 20, zero), "impossible sizes"},
		"damaged data":         {patched(stream, len(stream)/2, "flipped"), "qemu-img cannot convert it"},
		"a disk of other kind": {tinyQcow2(), "not a sparse VMDK"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box := []entry{file("metadata.json", virtualBoxMetadata), file("box.ovf", ovfOf(sataItem, "", "a.vmdk")), {name: "a.vmdk", data: c.vmdk}}
			for _, path := range []string{putImage(t, tarOf(t, box...)), unpackedAt(t, t.TempDir(), box...)} {
				s := newTestStore(t)
				_, err := s.Resolve(t.Context(), atPath(path, nil))
				wantError(t, err, `disk "a.vmdk"`, c.want)
				wantNothingStored(t, s)
			}
		})
	}
}

func TestAnOVFThatDoesNotLeadToTheBoxsOwnDisksIsRefused(t *testing.T) {
	t.Parallel()
	for ovf, want := range map[string]string{
		ovfOf(sataItem, "", "../a.vmdk"): "leaves the box's folder", ovfOf(sataItem, "", "/a.vmdk"): "leaves the box's folder",
		ovfOf(sataItem, "", "b.vmdk"): `no VMDK called "b.vmdk"`, ovfOf(sataItem, "", "a", "a"): "twice", "<Envelope": "damaged (box.ovf",
		ovfOf(sataItem, "", strings.Split("0123456789", "")...): "10 disks",
	} {
		box := []entry{file("metadata.json", virtualBoxMetadata), file("box.ovf", ovf)}
		for _, path := range []string{putImage(t, tarOf(t, box...)), unpackedAt(t, t.TempDir(), box...)} {
			_, err := newTestStore(t).Resolve(t.Context(), atPath(path, nil))
			wantError(t, err, want)
		}
	}
}

func TestALibvirtBoxKeepsAllItsDisksAndEachCountsInItsDigest(t *testing.T) {
	t.Parallel()
	box := []entry{
		{name: "root.img", data: rawDisk(1024)}, {name: "data.img", data: tinyQcow2()},
		file("metadata.json", `{"provider": "libvirt", "disks": [{"path": "root.img"}, {"path": "data.img", "virtual_size": 3}]}`),
	}
	dir := unpackedAt(t, t.TempDir(), box...)
	for _, path := range []string{putImage(t, tarOf(t, box...)), dir} {
		s := newTestStore(t)
		_, err := s.Add(t.Context(), "mine", atPath(path, nil))
		check(t, err)
		for _, image := range []Image{resolve(t, s, path), mustAsk(t, s, "mine", nil)} {
			wantDisk(t, image, rawDisk(1024))
			wantDisk(t, image.Further[0], tinyQcow2())
			if further := image.Further[0]; further.VirtualSize != 3<<30 || further.Digest != FurtherDigests(image.Digest)[0] {
				t.Errorf("the second disk is %+v", further)
			}
		}
	}
	s := newTestStore(t)
	digest := resolve(t, s, dir).Digest
	_, err := pinned(t, s, dir, digest)
	check(t, err)
	put(t, dir+"/data.img", patched(tinyQcow2(), 5*512, "other"))
	_, err = pinned(t, s, dir, digest)
	wantError(t, err, "checksum is wrong")
}

func FuzzVMDK(f *testing.F) {
	header := make([]byte, 4*sectorSize)
	_, _ = binary.Encode(header, binary.LittleEndian, vmdkHeader{Magic: [4]byte([]byte(vmdkMagic)), Version: 1, Capacity: 8, GrainSize: 8, TableEntries: 4, DirectoryOffset: 2})
	f.Add(header)
	f.Add(withFooter(header))
	f.Fuzz(func(t *testing.T, data []byte) {
		if checkVMDK(t.Context(), io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))) == nil && binary.LittleEndian.Uint64(data[12:]) == 0 {
			t.Error("it accepts a disk that QEMU would read from other files")
		}
	})
}

func TestAStoredVirtualBoxBoxIsRead(t *testing.T) {
	t.Parallel()
	s, digest := newTestStore(t), hashOf(nil)
	unpackedAt(t, s.path(imagesDir, digest), entry{name: "disk.img", data: tinyQcow2()}, entry{name: "disk-1.img", data: tinyQcow2()},
		entry{name: "image.json", data: get(t, "../../testdata/image-store-v1/virtualbox.json")})
	image, err := s.stored(digest)
	check(t, err)
	if *image.VirtualBox != (Hardware{model.IDE, true, true}) || len(image.Further) != 1 || image.Further[0].VirtualSize != 64<<10 {
		t.Errorf("got %+v", image)
	}
}
