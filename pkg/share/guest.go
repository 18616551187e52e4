package share

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"mctl/pkg/copy"
	"mctl/pkg/ssh"
)

//go:embed scripts/share.sh
var script string

// maxListing bounds what a guest may say of a shared folder. It is enough for about a million files.
const maxListing = 256 << 20

// A guestCopy is one guest's copy of a shared folder, during an exchange.
type guestCopy struct {
	member
	excludes copy.Excludes
	ledger   ledger
	// ledgerChanged says that the guest's copy of the ledger is behind.
	ledgerChanged bool
	// justRestored says that this is the first exchange of a guest that has come from a checkpoint.
	justRestored bool
	listing
	entries map[string]guestEntry
	// names are those that are shared with this guest and that any side has or had, a folder before what is in it.
	names []string
	// unfinished says that the next exchange has something to do, even if neither side changes.
	unfinished bool
	// hasFailedFiles says that a file could not be exchanged.
	hasFailedFiles bool
	err            error // once it is set, the copy takes no further part
}

// A listing is what a guest has said of its folder.
type listing struct {
	mark, folderID string
	clock          time.Time
	free           int64
	// leftOut has what lies in the folder and is no part of it: mount points, and the keys that mctl logs in with.
	leftOut []string
	// records is a record for each entry, and sum the sum of their stamps.
	records string
	sum     stamp
	// ownLedger is the guest's copy of the ledger, unless that is the one which the host expects.
	ownLedger string
}

type guestEntry struct {
	version // its content is known once the entry is fetched
	record  string
	stamp   stamp
	// fresh says that a write could still leave the stamp as it is.
	fresh, ownedByRoot bool
	size, modified     int64
	changed            int64 // in nanoseconds
	permissions        fs.FileMode
	staged             string // where the host has it, if it was fetched
	// unread says that its content is not known. stays says that this exchange leaves it as it is.
	unread, stays bool
}

func (e guestEntry) lastingStamp() stamp {
	if e.fresh {
		return 0
	}
	return e.stamp
}

// run runs one of the script's functions, and gives read its output.
func (c *guestCopy) run(ctx context.Context, action string, stdin io.Reader, read func(io.Reader) error) error {
	ledger := path.Join(cmp.Or(c.ledgers, "/var/lib/mctl"), "shared-"+shortDigest(c.To))
	args := []string{action, c.To, c.user, ledger, c.ledger.mark, "-name", copy.Incoming}
	for _, inside := range c.Nested {
		args = append(args, "-o", "-path", "./"+copy.EscapeGlob(inside))
	}
	line := copy.Guest{User: c.user, Privileged: true}.Line(ssh.EndGreeting+script, append(args, c.excludes.FindTests()...)...)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	output, sender := io.Pipe()
	done := make(chan error, 1)
	go func() {
		err := read(output)
		if err == nil || errors.Is(err, io.ErrUnexpectedEOF) {
			_, _ = io.Copy(io.Discard, output)
		} else {
			cancel() // or the guest would wait for ever to send the rest
		}
		_ = output.Close()
		done <- err
	}()
	var stderr copy.StderrHead
	err := c.shell(ctx, ssh.Command{Line: line, Stdin: stdin, Stdout: &ssh.GreetingFilter{To: sender}, Stderr: &stderr})
	_ = sender.Close()
	readErr := <-done
	if readErr != nil && !errors.Is(readErr, io.ErrUnexpectedEOF) {
		return readErr
	}
	return cmp.Or(stderr.Explain(err), readErr)
}

// output runs one of the script's functions that list files.
func (c *guestCopy) output(ctx context.Context, action string, stdin io.Reader) (string, error) {
	var text strings.Builder
	err := c.run(ctx, action, stdin, func(r io.Reader) error {
		n, err := io.Copy(&text, io.LimitReader(r, maxListing+1))
		if n > maxListing {
			return errors.New("it has too many files to share: leave the large folders out with `exclude`")
		}
		return err
	})
	return text.String(), err
}

const (
	recordEnd  = "//\n"
	listingEnd = recordEnd + "end" + recordEnd
)

var unescapeMount = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

// list runs a function of the script that lists the folder.
func (c *guestCopy) list(ctx context.Context, action string) error {
	output, err := c.output(ctx, action, nil)
	if err != nil {
		return err
	}
	next := func() (record string) {
		record, output, _ = strings.Cut(output, recordEnd)
		return record
	}
	l := listing{mark: next(), folderID: next()}
	var seconds, blocks, blockSize int64
	_, _ = fmt.Sscan(next()+" "+next(), &seconds, &blocks, &blockSize)
	l.clock, l.free = time.Unix(seconds, 0), blocks*blockSize
	here, outside := next(), []string{next() + "/.ssh/authorized_keys"}
	// A bind mount hides files too, and its device does not give it away.
	for mount := range strings.Lines(next()) {
		if fields := strings.Split(mount, " "); len(fields) > 4 {
			outside = append(outside, unescapeMount(fields[4]))
		}
	}
	for _, name := range outside {
		if name, inside := strings.CutPrefix(name, here+"/"); inside {
			l.leftOut = append(l.leftOut, name)
		}
	}
	l.records, l.ownLedger, _ = strings.Cut(output, listingEnd)
	// What is shared is part of the sum, since another `exclude` leaves something to do.
	l.sum = stampOf(fmt.Appendf(nil, "%q %q %q", c.Exclude, c.Nested, l.leftOut))
	err = parseRecords(output, l.clock, func(_ string, e guestEntry) { l.sum += e.stamp })
	c.listing = l
	return err
}

// parseRecords reads what the script's function "entries" prints. clock is the guest's.
func parseRecords(output string, clock time.Time, visit func(name string, e guestEntry)) error {
	var topDevice string
	var metadata bytes.Buffer
	for {
		record, rest, found := strings.Cut(output, recordEnd)
		if output = rest; found && record == "end" {
			return nil
		}
		var f [8]string // type, mode, owner, device, inode, size, time of modification and time of change
		name := record
		for i := range f {
			f[i], name, _ = strings.Cut(name, "|")
		}
		if name == "." {
			topDevice = f[3]
			continue
		}
		name, inside := strings.CutPrefix(name, "./")
		if !found || !inside || !isEntryName(name) || f[0] == "" {
			return fmt.Errorf("cannot read the list of its files, at %.80q: a shared folder needs the find and stat of GNU or BusyBox", record)
		}
		mode, _ := strconv.ParseUint(f[1], 8, 32)
		e := guestEntry{record: record, permissions: fs.FileMode(mode).Perm(), ownedByRoot: f[2] == "0"}
		e.size, _ = strconv.ParseInt(f[5], 10, 64)
		e.modified, e.changed = parseTime(f[6]).Unix(), parseTime(f[7]).UnixNano()
		switch letter := f[0][0]; {
		case letter == 'f' || letter == '-':
			e.kind = kindFile
		case letter == 'l':
			e.kind = kindLink
		case letter == 'd' && f[3] == topDevice:
			e.kind = kindFolder
		default:
			e.kind = kindOther
		}
		metadata.Reset()
		metadata.WriteByte(byte(e.kind))
		metadata.WriteString(name)
		if e.hasContent() {
			for _, field := range f[4:] {
				metadata.WriteByte(0)
				metadata.WriteString(field)
			}
			// An old stat prints no fraction of a second.
			e.fresh = e.changed%1e9 == 0 && e.changed/1e9 >= clock.Unix()-1
		}
		e.stamp = stampOf(metadata.Bytes())
		visit(name, e)
	}
}

// parseTime reads a time that begins with its seconds since 1970, and has any fraction after a dot.
func parseTime(text string) time.Time {
	whole, fraction, _ := strings.Cut(text, ".")
	whole, _, _ = strings.Cut(whole, " ")
	seconds, _ := strconv.ParseInt(whole, 10, 64)
	nanoseconds, _ := strconv.ParseInt(fraction[:min(9, len(fraction))], 10, 64)
	return time.Unix(seconds, nanoseconds)
}

// readEntries turns the listing into entries.
func (c *guestCopy) readEntries() {
	c.entries = make(map[string]guestEntry, strings.Count(c.records, recordEnd))
	_ = parseRecords(c.records+listingEnd, c.clock, func(name string, e guestEntry) { c.entries[name] = e }) // list has checked them
	for _, name := range c.leftOut {
		c.entries[name] = guestEntry{version: version{kind: kindOther}, stamp: c.entries[name].stamp}
	}
}
