package image

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
)

const qcow2Magic = "QFI\xfb"

// Incompatible features, in the header of version 3.
const (
	qcow2Corrupt       = 1 << 1
	qcow2DataFile      = 1 << 2
	qcow2Subclusters   = 1 << 4
	qcow2KnownFeatures = 1<<5 - 1
)

// Parts of an entry in an L1 or L2 table.
const (
	entryOffset     = 0x00ff_ffff_ffff_fe00
	entryCompressed = 1 << 62
	entryZero       = 1 << 0
)

const (
	sectorSize     = 512
	maxTableSize   = 32 << 20 // QEMU opens no disk with a larger L1 table
	maxVirtualSize = 1 << 60
)

// qcow2Header is the start of a qcow2 file, field for field.
type qcow2Header struct {
	Magic, Version   uint32
	BackingOffset    uint64
	BackingLength    uint32
	ClusterBits      uint32
	VirtualSize      uint64
	Encryption       uint32
	L1Entries        uint32
	L1Offset         uint64
	RefcountOffset   uint64
	RefcountClusters uint32
	Snapshots        uint32
	SnapshotsOffset  uint64
	Features         uint64 // from version 3
}

// checkQcow2 returns the virtual size of a qcow2 disk that is complete and refers to no other file. A
// disk that refers to a file would expose that file of the hypervisor to the guest.
func checkQcow2(ctx context.Context, file *io.SectionReader) (int64, error) {
	q := qcow2{file: file}
	if err := binary.Read(io.NewSectionReader(file, 0, file.Size()), binary.BigEndian, &q.qcow2Header); err != nil {
		return 0, archiveError(err)
	}
	if q.Version < 3 {
		q.Features = 0
	}
	if err := q.checkHeader(); err != nil {
		return 0, err
	}
	if err := q.checkRefcounts(); err != nil {
		return 0, err
	}
	return int64(q.VirtualSize), q.checkClusters(ctx)
}

type qcow2 struct {
	qcow2Header
	file *io.SectionReader
}

func (q qcow2) clusterSize() uint64 { return 1 << q.ClusterBits }

func (q qcow2) checkHeader() error {
	switch {
	case q.Version != 2 && q.Version != 3:
		return fmt.Errorf("it is a qcow disk of version %d: %s", q.Version, convertAdvice)
	case q.BackingOffset != 0 && q.BackingLength != 0:
		name := make([]byte, min(q.BackingLength, 1023))
		n, _ := q.file.ReadAt(name, int64(q.BackingOffset)) // the name is only for the message
		return fmt.Errorf("it names the backing file %q, and an image must stand alone: if you trust it, %s", name[:n], convertAdvice)
	case q.Features&qcow2DataFile != 0:
		return errors.New("it names an external data file, and an image must stand alone: if you trust it, " + convertAdvice)
	case q.Encryption != 0:
		return errors.New("it is encrypted: make a plain copy with `qemu-img convert` and name that")
	case q.Features&qcow2Corrupt != 0:
		return errors.New("QEMU has marked it as corrupt: repair it with `qemu-img check -r all FILE`, or download it again")
	case q.Features&^qcow2KnownFeatures != 0:
		return errors.New("it uses qcow2 features that mctl does not know: " + convertAdvice)
	case q.ClusterBits < 9 || q.ClusterBits > 21,
		q.VirtualSize == 0 || q.VirtualSize > maxVirtualSize,
		uint64(q.L1Entries)*8 > maxTableSize,
		uint64(q.RefcountClusters)*q.clusterSize() > maxTableSize:
		return damaged(errors.New("its qcow2 header holds impossible sizes"))
	case q.Snapshots > 0:
		return q.need(q.SnapshotsOffset, 1)
	}
	return nil
}

// need fails unless the file holds the given range. A qcow2 file does not
// state its length, and QEMU reads zeros past the end, so only following the
// tables shows that one is cut off.
func (q qcow2) need(offset, length uint64) error {
	if size := uint64(q.file.Size()); offset > size || length > size-offset {
		return errCutOff
	}
	return nil
}

// eachEntry visits the 64-bit entries of a table.
func (q qcow2) eachEntry(offset, count uint64, visit func(index, entry uint64) error) error {
	if err := q.need(offset, count*8); err != nil {
		return err
	}
	table := bufio.NewReader(io.NewSectionReader(q.file, int64(offset), int64(count*8)))
	var entry [8]byte
	for i := range count {
		if _, err := io.ReadFull(table, entry[:]); err != nil {
			return err
		}
		if err := visit(i, binary.BigEndian.Uint64(entry[:])); err != nil {
			return err
		}
	}
	return nil
}

func (q qcow2) checkRefcounts() error {
	return q.eachEntry(q.RefcountOffset, uint64(q.RefcountClusters)*q.clusterSize()/8, func(_, block uint64) error {
		if block == 0 {
			return nil
		}
		return q.need(block&^(sectorSize-1), q.clusterSize())
	})
}

func (q qcow2) checkClusters(ctx context.Context) error {
	// Each L2 table has a cluster to itself, which bounds the work.
	room := uint64(q.file.Size()) / q.clusterSize()
	return q.eachEntry(q.L1Offset, uint64(q.L1Entries), func(index, entry uint64) error {
		table := entry & entryOffset
		if table == 0 {
			return nil
		}
		if err := q.checkL2(index, table); err != nil {
			return err
		}
		room--
		if room == 0 {
			return damaged(errors.New("its qcow2 tables overlap"))
		}
		return ctx.Err()
	})
}

func (q qcow2) checkL2(l1Index, table uint64) error {
	words := q.clusterSize() / 8
	if q.Features&qcow2Subclusters == 0 {
		return q.eachEntry(table, words, func(index, entry uint64) error {
			return q.checkCluster(l1Index*words+index, entry, q.clusterSize())
		})
	}
	// Each entry is followed by a bitmap of the 32 subclusters that hold data.
	var entry uint64
	return q.eachEntry(table, words, func(index, word uint64) error {
		if index%2 == 0 {
			entry = word
			return nil
		}
		used := uint64(bits.Len32(uint32(word))) * q.clusterSize() / 32
		return q.checkCluster((l1Index*words+index)/2, entry, used)
	})
}

// checkCluster looks for the first used bytes of one cluster of the guest's.
func (q qcow2) checkCluster(number, entry, used uint64) error {
	if entry&entryCompressed != 0 {
		offsetBits := 70 - q.ClusterBits
		offset := entry & (1<<offsetBits - 1)
		moreSectors := entry & (entryCompressed - 1) >> offsetBits
		// The data may end anywhere in its last sector.
		return q.need(max(offset, offset&^(sectorSize-1)+moreSectors*sectorSize), 1)
	}
	start := number * q.clusterSize()
	if entry&entryOffset == 0 || entry&entryZero != 0 || used == 0 || start >= q.VirtualSize {
		return nil
	}
	return q.need(entry&entryOffset, min(used, q.VirtualSize-start))
}
