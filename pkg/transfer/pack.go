package transfer

import (
	"archive/tar"
	"bufio"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
)

//go:embed scripts/unpack.sh
var unpackScript string

// An entry is a file of this host, and the name that it is to have in the guest.
type entry struct {
	file, name string
	kind       fs.FileMode
}

// pack writes what unpack.sh reads. A folder has to come before what is in it.
func pack(w io.Writer, entries []entry, withTimes bool) error {
	buffer := bufio.NewWriterSize(w, 64<<10)
	staging := ".mctl-" + rand.Text()[:12]
	fmt.Fprintln(buffer, staging)
	listed := map[string]bool{}
	for _, e := range entries {
		if folder := path.Dir(e.name); e.kind.IsRegular() && !listed[folder] {
			listed[folder] = true
			fmt.Fprintln(buffer, printfEscape("./"+folder+"/"))
		}
	}
	fmt.Fprintln(buffer)
	archive := tar.NewWriter(buffer)
	for _, e := range entries {
		if e.kind.IsRegular() {
			e.name = path.Join(path.Dir(e.name), staging, path.Base(e.name))
		}
		// A file that has gone since it was listed is no longer wanted.
		if err := e.write(archive, withTimes); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return buffer.Flush()
}

func printfEscape(text string) string {
	var escaped []byte
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || b == '\\' || b == '%' {
			escaped = fmt.Appendf(escaped, `\%03o`, b)
		} else {
			escaped = append(escaped, b)
		}
	}
	return string(escaped)
}

// write leaves out sockets, pipes and devices.
func (e entry) write(archive *tar.Writer, withTime bool) error {
	info, err := os.Lstat(e.file)
	if err != nil || info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
		return err
	}
	var link string
	if info.Mode().Type() == fs.ModeSymlink {
		if link, err = os.Readlink(e.file); err != nil {
			return err
		}
	}
	full, err := tar.FileInfoHeader(info, link)
	if err != nil {
		return err
	}
	// GNU's format passes names on as bytes, whatever the guest's locale.
	header := &tar.Header{Format: tar.FormatGNU, Typeflag: full.Typeflag, Name: e.name, Linkname: link, Size: full.Size, Mode: full.Mode}
	if withTime { // only the PAX format keeps the fraction of a second
		header.Format, header.ModTime = tar.FormatPAX, info.ModTime()
	}
	if !info.Mode().IsRegular() {
		return archive.WriteHeader(header)
	}
	content, err := os.Open(e.file)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(archive, content, header.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was read: copy it again", e.file)
	}
	return err
}
