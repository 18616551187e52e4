package image

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"mctl/pkg/event"
	"mctl/pkg/model"
	"mctl/pkg/remedy"
)

// convertVMDK checks a VirtualBox disk, and writes it to a new file as qcow2. If the VMDK was hashed, was is its stamp.
func convertVMDK(ctx context.Context, vmdk string, was stamp, to string) error {
	file, now, err := openRegular(vmdk)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := checkVMDK(ctx, io.NewSectionReader(file, 0, now.Size)); err != nil {
		return err
	}
	program, err := remedy.Find("qemu-img", remedy.QEMUImg)
	if err != nil {
		return fmt.Errorf("it has to be converted: %w", err)
	}
	// qemu-img gets the very file that was checked, and is told its format and to open no parent.
	const source = `json:{"driver": "vmdk", "backing": null, "file": {"driver": "file", "filename": "/dev/fd/3", "locking": "off"}}`
	convert := exec.CommandContext(ctx, program, "convert", "-t", "writeback", "-O", "qcow2", source, to)
	convert.ExtraFiles = []*os.File{file}
	output, err := convert.CombinedOutput()
	if err := cmp.Or(ctx.Err(), cmp.Or(was, now).verify(file)); err != nil {
		return err
	}
	switch said := strings.TrimSpace(string(output)); {
	case err == nil:
		return os.Chmod(to, 0o600)
	case strings.Contains(said, "No space left"), strings.Contains(said, "quota exceeded"):
		return syscall.ENOSPC
	default:
		return fmt.Errorf("qemu-img cannot convert it (%s): download or build the box again", cmp.Or(said, err.Error()))
	}
}

// convertBox fills a staging folder with the disks of a VirtualBox box. locate returns a VMDK's path and its stamp.
func convertBox(ctx context.Context, meta metadata, dir string, emit event.Sink, locate func(index int) (string, stamp)) (m manifest, err error) {
	for i, disk := range meta.disks {
		emit.Notice("converting the VirtualBox disk %q, which is done once", disk.path)
		vmdk, was := locate(i)
		if err := convertVMDK(ctx, vmdk, was, diskIn(dir, i)); err != nil {
			return manifest{}, inDisk(disk.path, err)
		}
	}
	if m, err = inspectBox(ctx, meta, dir); err != nil {
		return manifest{}, err
	}
	hardware := meta.hardware
	if onlyVirtio, err := hasCloudKernel(ctx, diskIn(dir, 0)); err != nil {
		return manifest{}, err
	} else if onlyVirtio {
		hardware.Bus, hardware.E1000 = model.Virtio, false
	}
	m.VirtualBox = &hardware
	return m, nil
}

// hasCloudKernel reports whether a disk names the kernel module for virtio disks, and not that for SATA or
// for Intel's NICs. So it is with a cloud image that a script has packed as a box, with a ready-made OVF.
func hasCloudKernel(ctx context.Context, disk string) (bool, error) {
	file, err := os.Open(disk)
	if err != nil {
		return false, err
	}
	defer file.Close()
	const overlap = 16
	buffer, virtio := make([]byte, chunkSize), false
	for offset := int64(0); ctx.Err() == nil; offset += chunkSize - overlap {
		n, err := file.ReadAt(buffer, offset)
		has := func(module string) bool { return bytes.Contains(buffer[:n], []byte(module)) }
		if has("/ahci.ko") || has("/e1000.ko") {
			return false, nil
		}
		if virtio = virtio || has("/virtio_blk.ko"); errors.Is(err, io.EOF) {
			return virtio, nil
		} else if err != nil {
			return false, err
		}
	}
	return false, ctx.Err()
}
