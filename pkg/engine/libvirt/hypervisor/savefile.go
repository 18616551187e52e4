package hypervisor

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// This file has all that mctl knows of libvirt's files of saved memory.
//
// libvirt restores such a file only under the name, UUID and MACs that it was
// saved with. Its one supported way round that, reverting to a redefined internal
// snapshot, would cost each clone a copy of the template's memory. So mctl
// rewrites the domain's definition, which lies between a header and QEMU's stream.

const (
	saveMagic   = "LibvirtQemudSave"
	saveVersion = 2
	// mostSavedXML is far more than libvirt ever leaves room for.
	mostSavedXML = 16 << 20
)

// ErrSaveFormat says that libvirt saves memory in a way that mctl does not know.
var ErrSaveFormat = errors.New("libvirt saves memory in a format that mctl does not know")

// A saveHeader is in the byte order of the daemon's host.
type saveHeader struct {
	Magic   [len(saveMagic)]byte
	Version uint32
	// Room is the number of bytes for the definition, a cookie and padding.
	Room        uint32
	WasRunning  uint32
	Compression uint32
	CookieAt    uint32 // zero: there is none
	Unused      [14]uint32
}

func parseSaveHeader(data []byte) (h saveHeader, err error) {
	const lastCompression = 5 // zstd; the formats after it have offsets of their own
	_, short := binary.Decode(data, binary.LittleEndian, &h)
	switch {
	case short != nil || string(h.Magic[:]) != saveMagic:
		return h, ErrSaveFormat
	case h.Version != saveVersion || h.Compression > lastCompression || h.Unused != [14]uint32{} || h.Room > mostSavedXML:
		return h, fmt.Errorf("%w (version %d, compression %d)", ErrSaveFormat, h.Version, h.Compression)
	}
	return h, nil
}

// with returns the start of a file that restores as the domain of that
// definition. It keeps nothing of the domain that the file last named.
func (h saveHeader) with(definition string) ([]byte, error) {
	if len(definition) >= int(h.Room) {
		return nil, fmt.Errorf("its definition has %d bytes, and the saved memory has room for %d", len(definition), h.Room)
	}
	h.CookieAt = 0
	room := make([]byte, h.Room)
	copy(room, definition)
	start, err := binary.Append(nil, binary.LittleEndian, h)
	return append(start, room...), err
}
