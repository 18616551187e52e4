package copy

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"mctl/pkg/ssh"
)

//go:embed scripts/receive.sh
var receiveScript string

// CheckSource says why a path of the host cannot be uploaded.
func CheckSource(source string) error {
	info, err := os.Stat(source)
	switch {
	case err != nil:
		return fmt.Errorf("cannot copy %s: %w", source, Cause(err))
	case !info.IsDir() && !info.Mode().IsRegular():
		return fmt.Errorf("cannot copy %s: it is neither a file nor a folder", source)
	}
	return nil
}

// Upload copies files and folders to the guest, with their modes and the links
// in them. They arrive by name in to if that is a folder, ends in a slash or
// takes several; otherwise the source becomes to. Missing folders are made.
func (g Guest) Upload(ctx context.Context, sources []string, to string) error {
	for _, source := range sources {
		if err := CheckSource(source); err != nil {
			return err
		}
	}
	to = guestPath(to)
	parent, name := path.Split(to)
	if name == "" || nameOf(name) == "." || len(sources) > 1 {
		parent = ""
	}

	// The guest first reports whether the destination is a folder. Packing waits for that answer,
	// so one SSH session is enough.
	answers := make(chan string, 1)
	archive, finish := PipeArchive(func(w io.Writer) error {
		switch <-answers {
		case "into":
			return packSources(w, sources, nameOf)
		case "as":
			return packSources(w, sources, func(string) string { return name })
		}
		return nil
	})
	stdout := ssh.Lines{Each: func(line string) {
		// A login script may print lines of its own.
		if answer, found := strings.CutPrefix(line, "mctl: "); found {
			select {
			case answers <- strings.TrimSpace(answer):
			default:
			}
		}
	}}
	var stderr StderrHead
	err := g.Client.Run(ctx, ssh.Command{Line: g.Line(receiveScript+unpackScript, to, parent), Stdin: archive, Stdout: &stdout, Stderr: &stderr})
	close(answers)
	return cmp.Or(finish(), stderr.Explain(err))
}

func packSources(w io.Writer, sources []string, name func(source string) string) error {
	var entries []entry
	for _, source := range sources {
		root, err := filepath.EvalSymlinks(source)
		if err != nil {
			return err
		}
		if err := filepath.WalkDir(root, func(file string, found fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case file != root && found.IsDir() && found.Name() == stateFolder:
				return fs.SkipDir
			}
			inside, err := filepath.Rel(root, file)
			if name := path.Join(name(source), inside); name != "." {
				entries = append(entries, entry{file: file, name: name, staged: found.Type().IsRegular()})
			}
			return err
		}); err != nil {
			return err
		}
	}
	return pack(w, entries, dropTimes)
}

//go:embed scripts/unpack.sh
var unpackScript string

// Whether an archive carries the files' modification times.
const keepTimes, dropTimes = true, false

// An entry is a file of this host, and the name that it is to have in the guest.
type entry struct {
	file, name string
	// staged says that it takes its place only once all has arrived, so that a failure leaves an old file whole.
	staged bool
	owner  owner
}

// PipeArchive runs write in the background and returns a reader of its output. Once the reading is
// over, finish stops write and returns its error, unless that only says that the reader has gone.
func PipeArchive(write func(io.Writer) error) (archive io.Reader, finish func() error) {
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		defer writer.Close()
		written <- write(writer)
	}()
	return reader, func() error {
		reader.Close()
		if err := <-written; !errors.Is(err, io.ErrClosedPipe) {
			return err
		}
		return nil
	}
}

// pack writes what unpack.sh reads. A folder has to come before what is in it.
func pack(w io.Writer, entries []entry, withTimes bool) error {
	buffer := bufio.NewWriterSize(w, 64<<10)
	staging := ".mctl-" + rand.Text()[:12]
	fmt.Fprintln(buffer, staging)
	listed := map[string]bool{}
	for _, e := range entries {
		if folder := path.Dir(e.name); e.staged && !listed[folder] {
			listed[folder] = true
			fmt.Fprintln(buffer, printfEscape("./"+folder+"/"))
		}
	}
	fmt.Fprintln(buffer)
	archive := tar.NewWriter(buffer)
	for _, e := range entries {
		if e.staged {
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
	header := &tar.Header{Format: tar.FormatGNU, Typeflag: full.Typeflag, Name: e.name, Linkname: link, Size: full.Size, Mode: full.Mode, Uid: e.owner.uid, Gid: e.owner.gid}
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
