package share

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
)

// A kind is what an entry of a shared folder is.
type kind rune

const (
	kindAbsent kind = 0
	kindFile   kind = 'f'
	kindFolder kind = 'd'
	kindLink   kind = 'l'
	kindOther  kind = '?' // a socket, a mount point or something unreadable, which is not shared
)

// A version is the state of one name on one side. The zero value says that there is no such entry.
type version struct {
	kind    kind
	mode    fs.FileMode // of a file
	content string      // a file's digest, or a link's target
}

func fileVersion(mode fs.FileMode, sum []byte) version {
	return version{kindFile, mode.Perm() | 0o400, fmt.Sprintf("%x", sum[:16])}
}

func (v version) absent() bool { return v.kind == kindAbsent }

func (v version) sameContent(other version) bool {
	return v.kind == other.kind && v.content == other.content
}

func shortDigest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:8])
}

// A ledger has what a guest's copy of a shared folder and the host's last had in common, which tells who
// has changed a file since. It is kept in the guest, so that it goes back in time with a snapshot, and
// comes along into a checkpoint or a package. A guest that lies in it gains nothing, since it may
// change the same files openly.
type ledger struct {
	life    string // the UUID of the machine that it was written in
	folder  string // tells the guest's folder from a later one at the same path
	entries map[string]ledgerEntry
}

type ledgerEntry struct {
	agreed version
	// While a side's stamp stays the same, it still has that version, and the file need not be read.
	guestStamp, hostStamp string
	// refused says that guestStamp is instead that of a change which is not taken back.
	refused bool
}

// A ledger is stored as gzipped lines: a heading, and then a line for each entry.
const (
	ledgerFormat  = 1
	ledgerHeading = "mctl ledger %d %q %q\n"
	ledgerLine    = "%q %d %o %q %q %q %t\n"
)

func (l ledger) encode() []byte {
	var data bytes.Buffer
	text := gzip.NewWriter(&data)
	_, _ = fmt.Fprintf(text, ledgerHeading, ledgerFormat, l.life, l.folder)
	for _, name := range slices.Sorted(maps.Keys(l.entries)) {
		e := l.entries[name]
		_, _ = fmt.Fprintf(text, ledgerLine, name, e.agreed.kind, uint32(e.agreed.mode), e.agreed.content, e.guestStamp, e.hostStamp, e.refused)
	}
	_ = text.Close() // a buffer takes all
	return data.Bytes()
}

// decodeLedger takes a damaged ledger for none, with which nothing is removed or overwritten.
func decodeLedger(data []byte) (ledger, error) {
	l, format := ledger{entries: map[string]ledgerEntry{}}, 0
	text, err := gzip.NewReader(bytes.NewReader(data))
	whole := err == nil
	if whole {
		lines := bufio.NewScanner(io.LimitReader(text, 2*maxListing))
		lines.Scan()
		_, err = fmt.Sscanf(lines.Text()+"\n", ledgerHeading, &format, &l.life, &l.folder)
		for err == nil && format == ledgerFormat && lines.Scan() {
			var name string
			var e ledgerEntry
			_, err = fmt.Sscanf(lines.Text()+"\n", ledgerLine, &name, &e.agreed.kind, &e.agreed.mode, &e.agreed.content, &e.guestStamp, &e.hostStamp, &e.refused)
			if isEntryName(name) {
				l.entries[name] = e
			}
		}
		whole = err == nil && lines.Err() == nil
	}
	switch {
	case format > ledgerFormat:
		return ledger{}, fmt.Errorf("its record of the folder has format %d, and this mctl knows only %d: upgrade mctl", format, ledgerFormat)
	case !whole:
		return ledger{entries: map[string]ledgerEntry{}}, nil
	}
	return l, nil
}

// isEntryName reports whether name is a clean path inside a folder. Unlike fs.ValidPath, it allows any encoding.
func isEntryName(name string) bool {
	return fs.ValidPath(strings.ToValidUTF8(name, "?")) && name != "." && !strings.Contains(name, "\x00")
}
