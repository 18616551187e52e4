package share

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"golang.org/x/sys/unix"

	"mctl/pkg/copy"
)

// An update is what makes a guest's copy like the host's. Its lists have a folder before what is in it.
type update struct {
	remove, send []string
}

// apply carries out an update, and enters what it has sent in the next ledger.
func (c *guestCopy) apply(ctx context.Context, host *hostFolder, u update) error {
	if len(u.remove)+len(u.send) == 0 {
		return nil
	}
	sent := map[string]*tar.Header{}
	archive, finish := copy.PipeArchive(func(w io.Writer) error { return c.pack(w, host, u, sent) })
	var output []byte
	err := c.run(ctx, "receive", archive, readListing(&output))
	if err := cmp.Or(finish(), err); err != nil {
		return err
	}
	now, _, err := parseEntries(output, c.clock)
	for name, header := range sent {
		// Any write since would have changed the time.
		if e, entry := now[name], c.next.entries[name]; e.kind == kindFile && e.size == header.Size && e.modified == header.ModTime.Unix() {
			entry.guestStamp = e.stamp
			c.next.entries[name] = entry
		}
	}
	return err
}

// pack writes what the script's function "receive" reads. The script that moves the files into place
// comes last, so that an archive which is cut off changes nothing.
func (c *guestCopy) pack(w io.Writer, host *hostFolder, u update, sent map[string]*tar.Header) error {
	buffer := bufio.NewWriterSize(w, 64<<10)
	archive := tar.NewWriter(buffer)
	packed := map[string]bool{}
	var addFolder func(name string, mode fs.FileMode) error
	addFolder = func(name string, mode fs.FileMode) error {
		if packed[name] {
			return nil
		}
		packed[name] = true
		if err := addFolder(path.Dir(name), 0o700); err != nil {
			return err
		}
		return archive.WriteHeader(&tar.Header{Format: tar.FormatGNU, Typeflag: tar.TypeDir, Name: path.Join("tree", name), Mode: int64(mode.Perm() | 0o700)})
	}
	if err := addFolder(".", 0o700); err != nil {
		return err
	}
	for _, name := range u.send {
		if err := addFolder(path.Dir(name), 0o700); err != nil {
			return err
		}
		info, err := host.root.Lstat(name)
		if err != nil || info.IsDir() != (host.entries[name].kind == kindFolder) {
			return errBusy
		}
		entry := ledgerEntry{agreed: host.entries[name].version}
		// GNU's format passes names on as bytes, whatever the guest's locale.
		header := &tar.Header{Format: tar.FormatGNU, Name: path.Join("tree", name), ModTime: info.ModTime().Truncate(time.Second)}
		switch entry.agreed.kind {
		case kindFolder:
			err = addFolder(name, info.Mode())
		case kindLink:
			header.Typeflag, header.Linkname = tar.TypeSymlink, entry.agreed.content
			err = archive.WriteHeader(header)
		default:
			if entry.agreed, err = packFile(archive, header, host.root, name); entry.agreed == host.entries[name].version {
				entry.hostStamp = host.entries[name].lastingStamp()
			}
			sent[name] = header
		}
		if err != nil {
			return err
		}
		c.next.entries[name] = entry
	}
	script := c.script(u)
	if err := archive.WriteHeader(&tar.Header{Name: "apply", Mode: 0o600, Size: int64(len(script))}); err != nil {
		return err
	}
	_, err := io.WriteString(archive, script)
	return cmp.Or(err, archive.Close(), buffer.Flush())
}

// packFile returns the version that it has packed, which may be later than that of the scan.
func packFile(archive *tar.Writer, header *tar.Header, root *os.Root, name string) (version, error) {
	file, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return version{}, errBusy
	} else if err != nil {
		return version{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return version{}, err
	}
	header.Typeflag, header.Size, header.Mode = tar.TypeReg, info.Size(), int64(info.Mode().Perm())
	if err := archive.WriteHeader(header); err != nil {
		return version{}, err
	}
	sum := sha256.New()
	if _, err = io.CopyN(io.MultiWriter(archive, sum), file, header.Size); errors.Is(err, io.EOF) {
		err = errBusy
	}
	return fileVersion(info.Mode(), sum.Sum(nil)), err
}

// script returns the calls that carry out an update once its files are unpacked. They begin by making
// sure that nothing which they replace has changed since it was listed.
func (c *guestCopy) script(u update) string {
	var touched, files, folders []string
	for _, name := range slices.Backward(u.remove) {
		if c.entries[name].kind == kindFolder {
			folders = append(folders, "./"+name)
		} else {
			touched, files = append(touched, name), append(files, "./"+name)
		}
	}
	// A new folder is moved as a whole.
	isSent, moves := map[string]bool{}, map[string][]string{}
	for _, name := range u.send {
		isSent[name] = true
		if folder := path.Dir(name); !isSent[folder] {
			moves[folder] = append(moves[folder], "./"+path.Base(name))
			if c.entries[name].kind != kindFolder {
				touched = append(touched, name)
			}
		}
	}
	const perCall = 100 // so that no command line grows too long
	var script strings.Builder
	for names := range slices.Chunk(touched, perCall) {
		var lines, paths []string
		for _, name := range names {
			if paths = append(paths, "./"+name); !c.entries[name].absent() {
				lines = append(lines, c.entries[name].line)
			}
		}
		fmt.Fprintln(&script, shellescape.QuoteCommand(append([]string{"expect", strings.Join(lines, "\n")}, paths...)))
	}
	call := func(names []string, command ...string) {
		for some := range slices.Chunk(names, perCall) {
			fmt.Fprintln(&script, shellescape.QuoteCommand(slices.Concat(command, some)), "|| exit")
		}
	}
	call(files, "rm", "-f")
	call(folders, "rmdir")
	for _, folder := range slices.Sorted(maps.Keys(moves)) {
		call(moves[folder], "place", folder)
	}
	return script.String()
}
