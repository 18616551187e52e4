package share

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"mctl/pkg/copy"
)

// staging is the folder in which the guest's files wait until they have arrived whole.
func (c *guestCopy) staging() string { return filepath.Join(c.dir, shortDigest(c.To)+".incoming") }

// findShared works out the names that are shared with the guest, and forgets the others.
func (c *guestCopy) findShared(host map[string]hostEntry) {
	all := slices.Collect(maps.Keys(host))
	for name := range c.entries {
		if host[name].absent() {
			all = append(all, name)
		}
	}
	all = slices.AppendSeq(all, maps.Keys(c.ledger.entries))
	slices.Sort(all)
	c.names = nil
	unshared := map[string]bool{}
	for _, name := range slices.Compact(all) {
		excluded := func(k kind) bool { return k != kindAbsent && c.excludes.Has(name, k == kindFolder) }
		ours, theirs := host[name], c.entries[name]
		if unshared[path.Dir(name)] || path.Base(name) == copy.Incoming || slices.Contains(c.Nested, name) ||
			theirs.kind == kindOther || excluded(ours.kind) || theirs.kind != ours.kind && excluded(theirs.kind) {
			unshared[name] = true
			c.set(name, ledgerEntry{})
		} else {
			c.names = append(c.names, name)
		}
	}
}

// fetch learns the version of each shared file and link. It has the guest send those that may have
// changed, and stages them on the host.
func (r *round) fetch(ctx context.Context, c *guestCopy) error {
	var wanted []string
	for _, name := range c.names {
		e, was := c.entries[name], c.ledger.entries[name]
		switch unchanged := e.stamp == was.guestStamp; {
		case !e.hasContent():
			continue
		case unchanged && was.remark != heldBack && was.agreed.kind == e.kind:
			e.version = was.agreed
		case unchanged && r.mode != Final && !r.hostHasNewer(c, name) && r.whyHeld(name, e) != "":
			e.stays = true // it was kept and named when it was first seen
		default:
			e.unread, wanted = true, append(wanted, name)
		}
		c.entries[name] = e
	}
	if len(wanted) == 0 {
		return nil
	}
	if err := os.Mkdir(c.staging(), 0o700); err != nil {
		return fmt.Errorf("cannot write in %s: %w", c.dir, copy.Cause(err))
	}
	failures := map[string]error{}
	request := strings.NewReader("./" + strings.Join(wanted, "\x00./") + "\x00")
	if err := c.run(ctx, "send", request, func(stream io.Reader) error { return c.stageArchives(stream, failures) }); err != nil {
		return err
	}
	var flushes errgroup.Group
	flushes.SetLimit(32) // so that the filesystem commits many at once
	for _, name := range wanted {
		switch e := c.entries[name]; {
		case failures[name] != nil:
			r.fail(c, name, fmt.Errorf("cannot be stored on this host: %w", copy.Cause(failures[name])))
		case e.unread:
			r.missed(c, name, errors.New("cannot be read in the guest"))
		case e.kind == kindFile:
			flushes.Go(func() error { return flush(e.staged) })
		}
	}
	return flushes.Wait()
}

// flush puts a file on the disk. After a power cut, an empty one would count as the host's edit.
func flush(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// stageArchives reads one archive after another. Each ends with any number of empty blocks.
func (c *guestCopy) stageArchives(r io.Reader, failures map[string]error) error {
	const blockSize = 512
	stream := bufio.NewReaderSize(r, 64<<10)
	for {
		switch block, _ := stream.Peek(blockSize); {
		case len(block) == 0:
			return nil
		case block[0] == 0:
			_, _ = stream.Discard(blockSize)
		default:
			if err := c.stageArchive(tar.NewReader(stream), failures); err != nil {
				return err
			}
		}
	}
}

// stageArchive stages the entries that were asked for. No name of the guest's becomes a path here.
func (c *guestCopy) stageArchive(archive *tar.Reader, failures map[string]error) error {
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Clean(header.Name)
		e, original := c.entries[name], c.entries[path.Clean(header.Linkname)]
		e.staged = filepath.Join(c.staging(), rand.Text())
		switch {
		case !e.unread:
			continue
		case header.Typeflag == tar.TypeReg && e.kind == kindFile:
			e.version, err = writeFile(e.staged, fs.FileMode(header.Mode), archive)
		case header.Typeflag == tar.TypeSymlink && e.kind == kindLink:
			e.content, err = header.Linkname, os.Symlink(header.Linkname, e.staged)
		case header.Typeflag == tar.TypeLink && original.staged != "" && original.kind == e.kind:
			e.version, err = original.version, linkOrDuplicate(original.staged, e.staged)
		default:
			continue
		}
		if failures[name] = err; err == nil {
			e.unread = false
			c.entries[name] = e
		}
	}
}

// writeFile makes a new file, or leaves none.
func writeFile(name string, mode fs.FileMode, content io.Reader) (version, error) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return version{}, err
	}
	sum := sha256.New()
	_, err = io.Copy(io.MultiWriter(file, sum), content)
	v := fileVersion(mode, sum.Sum(nil))
	if err = errors.Join(err, file.Chmod(v.mode), file.Close()); err != nil {
		_ = os.Remove(name)
	}
	return v, err
}
