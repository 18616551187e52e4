package share

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

// A kind is what an entry of a shared folder is.
type kind byte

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
	return version{kindFile, mode.Perm() | 0o400, hex.EncodeToString(sum[:16])}
}

func (v version) absent() bool { return v.kind == kindAbsent }

// hasContent reports whether something would be lost with the version.
func (v version) hasContent() bool { return v.kind == kindFile || v.kind == kindLink }

func (v version) sameContent(other version) bool {
	return v.kind == other.kind && v.content == other.content
}

func shortDigest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// A stamp is a digest of an entry's name and metadata. While it stays the same, so does the entry's
// version, and the file need not be read. The sum of a folder's stamps says the same of all of it.
// Zero is no stamp.
type stamp uint64

func stampOf(metadata []byte) stamp {
	sum := sha256.Sum256(metadata)
	return stamp(binary.LittleEndian.Uint64(sum[:]))
}

// A ledger has what one guest's copy of a shared folder and the host's last had in common, which tells
// who has changed a file since. The host's ledger is the one that counts, and it lies with the machine's
// record. The guest has a copy, which goes back in time with a snapshot and along into a checkpoint. Its
// mark then no longer matches, and it tells what the guest had at that time.
type ledger struct {
	// mark is the first line of the guest's copy.
	mark string
	heading
	entries map[string]ledgerEntry
}

type heading struct {
	// Machine is a UUID, and Restored is when that machine last went back to a snapshot.
	Machine  string    `json:"machine"`
	Restored time.Time `json:"restored,omitzero"`
	// Folder tells the guest's folder from a later one at the same path.
	Folder string `json:"folder"`
	// NextMark is that of the copy which is on its way to the guest.
	NextMark string `json:"next_mark,omitempty"`
	// First says that the guest's folder has not been filled yet, so what it lacks it has not removed.
	First bool `json:"first,omitempty"`
	// OldBefore says that the guest has come from an earlier time, and that its changes from before this one are old.
	OldBefore time.Time `json:"old_before,omitzero"`
	// GuestSum and HostSum are the sums of the two sides' stamps, if the last exchange left nothing to do.
	GuestSum stamp `json:"guest_sum,omitempty"`
	HostSum  stamp `json:"host_sum,omitempty"`
	// Unreadable is the sum of the stamps of those names on the host that the user was told cannot be read.
	Unreadable stamp `json:"unreadable,omitempty"`
	Entries    int   `json:"entries"`
}

type ledgerEntry struct {
	agreed                version
	guestStamp, hostStamp stamp
	remark                remark
	pending               *intent
}

// A remark says what is special about an entry.
type remark byte

const (
	// writtenByGuest says that the agreed version came from this guest.
	writtenByGuest remark = 'w'
	// heldBack says that the guest's stamp is not that of the agreed version, but of a change that is held back.
	heldBack remark = 'h'
	// maybeNotTaken says that mctl was killed while it took the agreed version from the guest.
	maybeNotTaken remark = 'm'
	// outputOfCache says that the guest has the entry from a cached step, which this host has never run.
	outputOfCache remark = 'o'
)

// An intent is a change that is about to be made. It is stored first, so that after a kill the next
// exchange knows it for mctl's own.
type intent struct {
	version
	toHost bool
	// staged is the file that is to be renamed. While it exists, the host has not had it.
	staged string
}

// A ledger is stored as lines: the mark, the heading as JSON, and a line for each entry.
const (
	ledgerFormat = 2
	markPrefix   = "mctl ledger "
	// noLedger is the mark of a guest that has no copy.
	noLedger = "none"
)

func (l ledger) write(w io.Writer) error {
	l.Entries = len(l.entries)
	heading, _ := json.Marshal(l.heading) // it has only strings, numbers and times
	out := bufio.NewWriterSize(w, 64<<10)
	fmt.Fprintf(out, "%s%d %s\n%s\n", markPrefix, ledgerFormat, l.mark, heading)
	for name, e := range l.entries {
		line := e.agreed.appendTo(strconv.AppendQuote(out.AvailableBuffer(), name))
		line = appendNumbers(line, uint64(e.guestStamp), uint64(e.hostStamp), uint64(e.remark))
		if e.pending != nil {
			line = fmt.Appendf(e.pending.appendTo(line), " %t %q", e.pending.toHost, e.pending.staged)
		}
		_, _ = out.Write(append(line, '\n')) // Flush has the error
	}
	return out.Flush()
}

func (v version) appendTo(line []byte) []byte {
	return strconv.AppendQuote(append(appendNumbers(line, uint64(v.kind), uint64(v.mode)), ' '), v.content)
}

func appendNumbers(line []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		line = strconv.AppendUint(append(line, ' '), n, 16)
	}
	return line
}

func (l ledger) save(path string) error {
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if err := l.write(file); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

var errDamaged = errors.New("the ledger is damaged")

// readHeading reads a ledger without its entries, which follow in the stream.
func readHeading(in *bufio.Reader) (l ledger, err error) {
	first, _ := in.ReadString('\n')
	var format int
	if _, err := fmt.Sscanf(first, markPrefix+"%d %s", &format, &l.mark); err != nil {
		return ledger{}, errDamaged
	} else if format > ledgerFormat {
		return ledger{}, fmt.Errorf("the record of the folder has format %d, and this mctl knows only %d: upgrade mctl", format, ledgerFormat)
	}
	if second, _ := in.ReadBytes('\n'); json.Unmarshal(second, &l.heading) != nil {
		return ledger{}, errDamaged
	}
	return l, nil
}

// readLedger reads a ledger of any format that mctl has written.
func readLedger(r io.Reader) (ledger, error) {
	in := bufio.NewReaderSize(r, 64<<10)
	if isLedgerV1(in) {
		return readLedgerV1(in)
	}
	l, err := readHeading(in)
	if err != nil {
		return l, err
	}
	l.entries = map[string]ledgerEntry{}
	for range l.Entries {
		line, err := in.ReadString('\n')
		f := fields{rest: line, err: err}
		name := f.text()
		e := ledgerEntry{agreed: f.version(), guestStamp: stamp(f.number()), hostStamp: stamp(f.number()), remark: remark(f.number())}
		if f.rest != "" {
			e.pending = &intent{version: f.version(), toHost: f.word() == "true", staged: f.text()}
		}
		if f.err != nil || !isEntryName(name) {
			return ledger{}, errDamaged
		}
		l.entries[name] = e
	}
	return l, nil
}

// fields takes a line apart. It keeps the first error.
type fields struct {
	rest string
	err  error
}

func (f *fields) word() string {
	end := max(0, strings.IndexAny(f.rest, " \n"))
	word := f.rest[:end]
	f.rest = f.rest[min(end+1, len(f.rest)):]
	return word
}

func (f *fields) number() uint64 {
	n, err := strconv.ParseUint(f.word(), 16, 64)
	f.err = cmp.Or(f.err, err)
	return n
}

func (f *fields) text() string {
	quoted, _ := strconv.QuotedPrefix(f.rest)
	f.rest = f.rest[min(len(quoted)+1, len(f.rest)):]
	text, err := strconv.Unquote(quoted)
	f.err = cmp.Or(f.err, err)
	return text
}

func (f *fields) version() version {
	return version{kind(f.number()), fs.FileMode(f.number()), f.text()}
}

// isEntryName reports whether name is a clean path inside a folder. Unlike fs.ValidPath, it allows any encoding.
func isEntryName(name string) bool {
	return fs.ValidPath(strings.ToValidUTF8(name, "?")) && name != "." && !strings.Contains(name, "\x00")
}
