package share

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"mctl/pkg/copy"
	"mctl/pkg/ssh"
)

//go:embed scripts/share.sh
var shareScript string

// maxListing bounds what a guest may say of a shared folder. It is enough for about a million files.
const maxListing = 256 << 20

// A guestCopy is one guest's copy of a shared folder, during an exchange.
type guestCopy struct {
	Member
	excludes copy.Excludes
	ledger   ledger // as it was found
	next     ledger
	entries  map[string]guestEntry
	clock    int64 // the guest's, in seconds, when it was listed
	// names are those that are shared with this guest and that any side has or had, a folder before what is in it.
	names []string
	err   error // once it is set, the copy takes no further part
}

type guestEntry struct {
	version // its content is known once the entry is read
	// line is what stat has printed, and stamp a digest of that, unless a write could still leave it as it is.
	line, stamp    string
	size, modified int64
	permissions    fs.FileMode
	staged         string // where the host has it, if it was fetched
	// refused says that it is a change which is not taken back, and unread that it went away before it was fetched.
	refused, unread bool
}

// run runs one of the script's functions, and gives read its output.
func (c *guestCopy) run(ctx context.Context, action string, stdin io.Reader, read func(io.Reader) error) error {
	args := []string{action, c.Folder.To, c.User, path.Join(cmp.Or(c.ledgers, "/var/lib/mctl"), "shared-"+shortDigest(c.Folder.To)), "-name", ".mctl"}
	for _, inside := range c.nested() {
		args = append(args, "-o", "-path", "./"+copy.EscapeGlob(inside))
	}
	line := copy.Guest{User: c.User, Privileged: true}.Line(ssh.EndGreeting+shareScript, append(args, c.excludes.FindTests()...)...)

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
	err := c.Run(ctx, ssh.Command{Line: line, Stdin: stdin, Stdout: &ssh.GreetingFilter{To: sender}, Stderr: &stderr})
	_ = sender.Close()
	readErr := <-done
	if readErr != nil && !errors.Is(readErr, io.ErrUnexpectedEOF) {
		return readErr
	}
	if exit, exited := errors.AsType[*ssh.ExitError](err); exited && exit.Status == statusBusy {
		return errBusy
	}
	return cmp.Or(stderr.Explain(err), readErr)
}

// statusBusy is the script's when a file that it is to replace has changed.
const statusBusy = 75

// nested returns where the machine's other synced folders lie inside this one.
func (c *guestCopy) nested() (names []string) {
	for _, other := range c.Folders {
		if inside, found := strings.CutPrefix(other.To, c.Folder.To+"/"); found {
			names = append(names, inside)
		}
	}
	return names
}

func readListing(into *[]byte) func(io.Reader) error {
	return func(r io.Reader) (err error) {
		if *into, err = io.ReadAll(io.LimitReader(r, maxListing+1)); len(*into) > maxListing {
			return errors.New("it has too many files to share: leave the large folders out with `exclude`")
		}
		return err
	}
}

const recordEnd = "//\n"

// list learns the guest's entries, and its ledger.
func (c *guestCopy) list(ctx context.Context) error {
	var output []byte
	if err := c.run(ctx, "list", nil, readListing(&output)); err != nil {
		return err
	}
	heading, output, _ := bytes.Cut(output, []byte(recordEnd))
	here, output, _ := bytes.Cut(output, []byte(recordEnd))
	mounts, output, _ := bytes.Cut(output, []byte(recordEnd))
	clock, folder, _ := strings.Cut(string(heading), " ")
	c.clock, _ = strconv.ParseInt(clock, 10, 64)
	var err error
	if c.entries, output, err = parseEntries(output, c.clock); err != nil {
		return err
	}
	// A bind mount hides files too, and its device does not give it away.
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for mount := range strings.Lines(string(mounts)) {
		if fields := strings.Split(mount, " "); len(fields) > 4 {
			if name, inside := strings.CutPrefix(unescape.Replace(fields[4]), string(here)+"/"); inside {
				c.entries[name] = guestEntry{version: version{kind: kindOther}}
			}
		}
	}
	if c.ledger, err = decodeLedger(output); c.ledger.folder != folder {
		c.ledger = ledger{entries: map[string]ledgerEntry{}}
	}
	c.next = ledger{life: c.Life, folder: folder, entries: map[string]ledgerEntry{}}
	return err
}

var statLine = regexp.MustCompile(`(?s)^([0-9a-f]+)\|(\d+)\|((\d+)\|(-?\d+)\|(-?\d+)\|[^|.]*\.?(\d*)[^|]*\|\d+)\|\.(?:/(.+))?$`)

// parseEntries reads what the script's function "entries" prints, and returns what follows. clock is the guest's.
func parseEntries(output []byte, clock int64) (entries map[string]guestEntry, rest []byte, err error) {
	entries = map[string]guestEntry{}
	devices := map[string]string{} // of the folders
	for {
		record, rest, found := bytes.Cut(output, []byte(recordEnd))
		if output = rest; found && string(record) == "end" {
			break
		}
		f := statLine.FindStringSubmatch(string(record))
		if !found || f == nil || f[8] != "" && !isEntryName(f[8]) {
			return nil, nil, fmt.Errorf("cannot read the list of its files, at %.80q: a shared folder needs the find and stat of GNU or BusyBox", record)
		}
		number := func(i, base int) int64 { n, _ := strconv.ParseInt(f[i], base, 64); return n }
		name, mode := f[8], number(1, 16)
		e := guestEntry{line: f[0] + "//", size: number(4, 10), modified: number(5, 10), permissions: fs.FileMode(mode).Perm()}
		e.kind = cmp.Or(map[int64]kind{unix.S_IFREG: kindFile, unix.S_IFDIR: kindFolder, unix.S_IFLNK: kindLink}[mode&unix.S_IFMT], kindOther)
		// An old stat prints no fraction of a second.
		if e.kind == kindFolder {
			devices[name] = f[2]
		} else if number(7, 10) != 0 || number(6, 10) < clock-1 {
			e.stamp = shortDigest(f[1] + f[3])
		}
		entries[name] = e
	}
	for name, device := range devices {
		if device != devices[""] {
			entries[name] = guestEntry{version: version{kind: kindOther}}
		}
	}
	delete(entries, "")
	return entries, output, nil
}

// findShared works out the names that are shared with the guest.
func (c *guestCopy) findShared(host map[string]hostEntry) {
	all := slices.AppendSeq(slices.AppendSeq(slices.Collect(maps.Keys(host)), maps.Keys(c.entries)), maps.Keys(c.ledger.entries))
	slices.Sort(all)
	c.names = nil
	shared, nested := map[string]bool{".": true}, c.nested()
	for _, name := range slices.Compact(all) {
		leftOut := func(k kind) bool { return k == kindOther || k != kindAbsent && c.excludes.Has(name, k == kindFolder) }
		if shared[path.Dir(name)] && !copy.IsOwn(name) && !slices.Contains(nested, name) && !leftOut(host[name].kind) && !leftOut(c.entries[name].kind) {
			shared[name], c.names = true, append(c.names, name)
		}
	}
}

// fetch learns the version of each shared entry. It has the guest send those that may have changed,
// and stages them on the host.
func (c *guestCopy) fetch(ctx context.Context, root *os.Root, protected func(name string) bool) error {
	var wanted strings.Builder
	for _, name := range c.names {
		e, was := c.entries[name], c.ledger.entries[name]
		switch unchanged := e.stamp != "" && e.stamp == was.guestStamp; {
		case e.kind != kindFile && e.kind != kindLink:
			continue
		case unchanged && !was.refused && was.agreed.kind == e.kind:
			e.version = was.agreed
		case unchanged && (e.kind == kindLink || protected(name)):
			e.refused = true
		default:
			e.unread = true
			wanted.WriteString("./" + name + "\x00")
		}
		c.entries[name] = e
	}
	if wanted.Len() == 0 {
		return nil
	}
	if err := root.MkdirAll(incoming, 0o700); err != nil {
		return fmt.Errorf("cannot write in %s: %w", root.Name(), copy.Cause(err))
	}
	return c.run(ctx, "send", strings.NewReader(wanted.String()), func(r io.Reader) error {
		// One archive may follow another, and each ends with any number of empty blocks.
		const blockSize = 512
		stream := bufio.NewReaderSize(r, 64<<10)
		for {
			switch block, _ := stream.Peek(blockSize); {
			case len(block) == 0:
				return nil
			case block[0] == 0:
				_, _ = stream.Discard(blockSize)
			default:
				if err := c.stageAll(root, tar.NewReader(stream)); err != nil {
					return err
				}
			}
		}
	})
}

// stageAll stages those of an archive's entries that were asked for. No name of the guest's becomes a path here.
func (c *guestCopy) stageAll(root *os.Root, archive *tar.Reader) error {
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Clean(header.Name)
		e, original := c.entries[name], c.entries[path.Clean(header.Linkname)]
		e.staged = path.Join(incoming, rand.Text())
		switch {
		case !e.unread:
			continue
		case header.Typeflag == tar.TypeReg && e.kind == kindFile:
			e.version, err = stage(root, e.staged, fs.FileMode(header.Mode), archive)
		case header.Typeflag == tar.TypeSymlink && e.kind == kindLink:
			e.content, err = header.Linkname, root.Symlink(header.Linkname, e.staged)
		case header.Typeflag == tar.TypeLink && original.staged != "" && original.kind == e.kind:
			e.version, err = original.version, root.Link(original.staged, e.staged)
		default:
			continue
		}
		if err != nil {
			return fmt.Errorf("receiving %q: %w", name, copy.Cause(err))
		}
		e.unread = false
		c.entries[name] = e
	}
}

func stage(root *os.Root, name string, mode fs.FileMode, content io.Reader) (version, error) {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return version{}, err
	}
	sum := sha256.New()
	_, err = io.Copy(io.MultiWriter(file, sum), content)
	v := fileVersion(mode, sum.Sum(nil))
	return v, errors.Join(err, file.Chmod(v.mode), file.Close())
}

// record stores the next ledger in the guest, unless that says nothing new.
func (c *guestCopy) record(ctx context.Context) error {
	if c.next.life == c.ledger.life && maps.Equal(c.next.entries, c.ledger.entries) {
		return nil
	}
	return c.run(ctx, "record", bytes.NewReader(c.next.encode()), func(io.Reader) error { return nil })
}
