package image

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"

	reader "github.com/lima-vm/go-qcow2reader/image/qcow2"
)

// A Layout is what an image's disk shows a guest's firmware.
type Layout struct {
	// Size is that of the disk itself, whatever a box's metadata says. It is zero if unknown.
	Size int64
	// UEFIOnly says that the disk has an EFI system partition, and no boot code for a BIOS.
	UEFIOnly bool
}

// Layout reads the disk's first sectors. It is zero for a disk that only QEMU can read.
func (i Image) Layout() Layout {
	file, now, err := openRegular(i.Disk)
	if err != nil {
		return Layout{} // the upload will report it
	}
	defer file.Close()
	disk := io.NewSectionReader(file, 0, now.Size)
	if i.Format == "qcow2" {
		// It has been checked to name no other file.
		content, err := reader.Open(disk, nil)
		if err != nil || content.Readable() != nil {
			return Layout{}
		}
		disk = io.NewSectionReader(content, 0, content.Size())
	}
	return Layout{Size: disk.Size(), UEFIOnly: uefiOnly(disk)}
}

func uefiOnly(disk io.ReaderAt) bool {
	const (
		bootCodeSize = 440
		entrySize    = 128
		// C12A7328-F81F-11D2-BA4B-00A0C93EC93B, as a GPT stores it
		systemPartition = "\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b"
	)
	start := make([]byte, 2*sectorSize)
	if _, err := disk.ReadAt(start, 0); err != nil {
		return false
	}
	bootCode, header := start[:bootCodeSize], start[sectorSize:]
	if !bytes.HasPrefix(header, []byte("EFI PART")) || !bytes.Equal(bootCode, make([]byte, bootCodeSize)) {
		return false
	}
	entries := make([]byte, 128*entrySize)
	if _, err := disk.ReadAt(entries, int64(binary.LittleEndian.Uint32(header[72:]))*sectorSize); err != nil {
		return false
	}
	for entry := range slices.Chunk(entries, entrySize) {
		if bytes.HasPrefix(entry, []byte(systemPartition)) {
			return true
		}
	}
	return false
}
