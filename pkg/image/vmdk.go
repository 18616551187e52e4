package image

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"regexp"
)

// How the two forms of a VMDK begin. The second is text that names the files with the data.
const (
	vmdkMagic      = "KDMV"
	vmdkDescriptor = "# Disk DescriptorFile"
)

const (
	vmdkCompressed = 1 << 16 // a flag
	// vmdkInFooter stands for the directory's offset in a stream, whose real header comes last.
	vmdkInFooter = math.MaxUint64
)

// vmdkHeader is the start of a sparse VMDK, field for field. Sizes and offsets are in sectors.
type vmdkHeader struct {
	Magic                            [4]byte
	Version, Flags                   uint32
	Capacity, GrainSize              uint64
	DescriptorOffset, DescriptorSize uint64
	TableEntries                     uint32
	SpareDirectoryOffset             uint64
	DirectoryOffset                  uint64
}

var errNotAlone = errors.New("it names other files, and an image must stand alone: if you trust it, import the box into VirtualBox and run `vagrant package`")

// checkVMDK fails unless a VMDK is complete and refers to no other file. Converting one that does
// would copy that file of this host into the guest's disk.
func checkVMDK(ctx context.Context, file *io.SectionReader) error {
	start := make([]byte, sectorSize)
	n, _ := file.ReadAt(start, 0) // a short one is found out below
	if bytes.Contains(start[:n], []byte(vmdkDescriptor)) && !hasAt(start, 0, vmdkMagic) {
		return errNotAlone
	} else if !hasAt(start, 0, vmdkMagic) {
		return errors.New("it is not a sparse VMDK, as VirtualBox exports: download or build the box again")
	}
	v := vmdk{file: file}
	if err := v.readHeader(0); err != nil {
		return err
	}
	if v.DirectoryOffset == vmdkInFooter {
		if err := v.readHeader(file.Size() - 2*sectorSize); err != nil {
			return err
		}
	}
	return v.checkGrains(ctx)
}

type vmdk struct {
	vmdkHeader
	file *io.SectionReader
}

func (v *vmdk) readHeader(offset int64) error {
	err := binary.Read(io.NewSectionReader(v.file, offset, sectorSize), binary.LittleEndian, &v.vmdkHeader)
	switch {
	case err != nil || string(v.Magic[:]) != vmdkMagic:
		return errCutOff
	case v.Capacity == 0: // QEMU then takes the data from the files in the descriptor
		return errNotAlone
	case v.Version < 1 || v.Version > 3,
		v.Capacity > maxVirtualSize/sectorSize,
		v.GrainSize == 0 || v.GrainSize > 1<<21,
		v.TableEntries == 0 || v.TableEntries > 512,
		v.tables()*4 > maxTableSize,
		v.DescriptorSize > maxSmallFile/sectorSize:
		return damaged(errors.New("its VMDK header holds impossible sizes"))
	}
	// QEMU looks for a parent in the 20 sectors after the header, wherever the descriptor is said to be.
	for _, at := range [][2]uint64{{1, 20}, {v.DescriptorOffset, v.DescriptorSize}} {
		text, _ := io.ReadAll(io.NewSectionReader(v.file, int64(at[0]*sectorSize), int64(at[1]*sectorSize)))
		if text, _, _ = bytes.Cut(text, []byte{0}); at[0] > 0 && namesOtherFiles(text) {
			return errNotAlone
		}
	}
	return nil
}

func (v *vmdk) tables() uint64 {
	covered := v.GrainSize * uint64(v.TableEntries)
	return (v.Capacity + covered - 1) / covered
}

// namesOtherFiles reports whether a descriptor has a parent, or any extent but the file's own.
func namesOtherFiles(descriptor []byte) bool {
	extents := regexp.MustCompile(`(?m)^\s*(?:RW|RDONLY|NOACCESS)\s+\d+\s+(\w+)`).FindAllSubmatch(descriptor, 2)
	parent := regexp.MustCompile(`(?m)^\s*parentCID\s*=\s*"?(\w+)`).FindSubmatch(descriptor)
	return bytes.Contains(descriptor, []byte("parentFileNameHint")) || parent != nil && !bytes.EqualFold(parent[1], []byte("ffffffff")) ||
		len(extents) > 1 || len(extents) == 1 && string(extents[0][1]) != "SPARSE"
}

// readTable returns the 32-bit entries at a sector.
func (v *vmdk) readTable(sector, count uint64) ([]uint32, error) {
	entries := make([]uint32, count)
	if sector > uint64(v.file.Size())/sectorSize {
		return nil, errCutOff
	}
	if err := binary.Read(io.NewSectionReader(v.file, int64(sector*sectorSize), int64(count*4)), binary.LittleEndian, entries); err != nil {
		return nil, archiveError(err)
	}
	return entries, nil
}

// checkGrains looks for the end of the last grain. As with qcow2, QEMU would read zeros past the file's end.
func (v *vmdk) checkGrains(ctx context.Context) error {
	directory, err := v.readTable(v.DirectoryOffset, v.tables())
	if err != nil {
		return err
	}
	var last, lastNumber uint64
	room := v.file.Size() / sectorSize // each table has a sector to itself, which bounds the work
	for i, table := range directory {
		if table == 0 {
			continue
		}
		grains, err := v.readTable(uint64(table), uint64(v.TableEntries))
		if room--; err == nil && room < 0 {
			err = damaged(errors.New("its VMDK tables overlap"))
		}
		if err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		for j, grain := range grains {
			if number := uint64(i)*uint64(v.TableEntries) + uint64(j); uint64(grain) > last && number*v.GrainSize < v.Capacity {
				last, lastNumber = uint64(grain), number
			}
		}
	}
	if last <= 1 { // which stands for zeros
		return nil
	}
	length := min(v.GrainSize, v.Capacity-lastNumber*v.GrainSize) * sectorSize
	if v.Flags&vmdkCompressed != 0 {
		marker, err := v.readTable(last, 3) // the grain's place in two entries, and then its length
		if err != nil {
			return err
		}
		length = 12 + uint64(marker[2])
	}
	if last*sectorSize+length > uint64(v.file.Size()) {
		return errCutOff
	}
	return nil
}
