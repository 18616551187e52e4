package hypervisor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"testing"
)

func savedStart(version, room, compression, cookieAt uint32) []byte {
	start, _ := binary.Append([]byte("LibvirtQemudSave"), binary.LittleEndian, []uint32{version, room, 1, compression, cookieAt})
	return append(start, make([]byte, 14*4)...)
}

func TestASavedFileGetsAnotherDefinitionAndNothingElse(t *testing.T) {
	header, err := parseSaveHeader(savedStart(2, 16, 1, 9))
	if err != nil {
		t.Fatal(err)
	}
	got, err := header.with("<domain/>")
	if want := append(savedStart(2, 16, 1, 0), "<domain/>\x00\x00\x00\x00\x00\x00\x00"...); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	if _, err := header.with(strings.Repeat("x", 16)); err == nil {
		t.Error("a definition without room for its NUL was accepted")
	}
}

func TestASavedFileOfAnUnknownFormatIsNotTouched(t *testing.T) {
	for name, start := range map[string][]byte{
		"newer":             savedStart(3, 16, 0, 0),
		"sparse":            savedStart(2, 16, 6, 0),
		"with a new field":  append(savedStart(2, 16, 0, 0)[:88], 1, 0, 0, 0),
		"with endless room": savedStart(2, 1<<31, 0, 0),
		"unfinished":        bytes.Replace(savedStart(2, 16, 0, 0), []byte("Save"), []byte("Part"), 1),
		"cut off":           savedStart(2, 16, 0, 0)[:40],
	} {
		if _, err := parseSaveHeader(start); !errors.Is(err, ErrSaveFormat) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
