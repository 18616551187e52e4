package hypervisor

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"
)

func FuzzURI(f *testing.F) {
	for _, seed := range []string{SystemURI, "qemu:///session?socket=/a%26b", "qemu+ssh://ada@[::1]:22/system"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, uri string) {
		// A lab stores its address as text, and must get the same one back.
		if address, err := ParseURI(uri); err == nil {
			if again, err := ParseURI(address.String()); again != address {
				t.Errorf("%q is stored as %q, which reads as %+v, %v", uri, address, again, err)
			}
		}
	})
}

func FuzzSaveHeader(f *testing.F) {
	f.Add(savedStart(2, 16, 1, 9), "<domain/>")
	f.Fuzz(func(t *testing.T, data []byte, definition string) {
		header, err := parseSaveHeader(data)
		if err != nil {
			return
		}
		// QEMU's stream follows, so the new start must be as long as the old one.
		start, err := header.with(definition)
		size := binary.Size(header)
		if err == nil && (len(start) != size+int(header.Room) || !bytes.HasPrefix(start[size:], []byte(definition+"\x00"))) {
			t.Errorf("%+v with %q gives %d bytes", header, definition, len(start))
		}
	})
}

// A line that makes no sense must not change how the others are read.
func FuzzHostTables(f *testing.F) {
	const route, forward = "eth0 0002A8C0 00000000 0001 0 0 0 00FFFFFF 0 0 0\n", "TCP[HOST_FORWARD] 9 127.0.0.1 2222 10.0.2.15 22 0 0\n"
	f.Add(route)
	f.Add(forward)
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.TrimSuffix(text, "\n") + "\n"
		equal(t, parseRoutes(text+route), append(parseRoutes(text), parseRoutes(route)[0]))
		equal(t, parseUserNet(text+forward).Forwards, append(parseUserNet(text).Forwards, parseUserNet(forward).Forwards[0]))
	})
}
