package transfer

import (
	"archive/tar"
	"bufio"
	"context"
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

// errGuestEnded stops the packing when nobody reads it any more.
var errGuestEnded = errors.New("the guest has stopped reading")

// CheckSource says why a path of the host cannot be uploaded.
func CheckSource(source string) error {
	info, err := os.Stat(source)
	switch {
	case err != nil:
		return fmt.Errorf("cannot copy %s: %w", source, cause(err))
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

	// One session serves, because the packing waits for the guest to say what to is.
	archive, packer := io.Pipe()
	answers := make(chan string, 1)
	packed := make(chan error, 1)
	go func() {
		defer packer.Close()
		switch <-answers {
		case "into":
			packed <- pack(packer, sources, nameOf)
		case "as":
			packed <- pack(packer, sources, func(string) string { return name })
		default:
			packed <- nil
		}
	}()
	stdout := ssh.Lines{Each: func(line string) {
		// A login script may print lines of its own.
		if answer, found := strings.CutPrefix(line, "mctl: "); found {
			select {
			case answers <- strings.TrimSpace(answer):
			default:
			}
		}
	}}
	var stderr complaints
	err := g.Client.Run(ctx, ssh.Command{Line: g.line(receiveScript, to, parent), Stdin: archive, Stdout: &stdout, Stderr: &stderr})
	close(answers)
	archive.CloseWithError(errGuestEnded)
	if err := <-packed; err != nil && !errors.Is(err, errGuestEnded) {
		return err
	}
	return stderr.explain(err)
}

func pack(w io.Writer, sources []string, name func(source string) string) error {
	buffer := bufio.NewWriterSize(w, 64<<10)
	archive := tar.NewWriter(buffer)
	for _, source := range sources {
		root, err := filepath.EvalSymlinks(source)
		if err != nil {
			return err
		}
		if err := filepath.WalkDir(root, func(file string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case file != root && entry.IsDir() && entry.Name() == stateFolder:
				return fs.SkipDir
			}
			inside, err := filepath.Rel(root, file)
			if err != nil {
				return err
			}
			return packEntry(archive, file, path.Join(name(source), inside))
		}); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return buffer.Flush()
}

// packEntry leaves out sockets, pipes and devices. The options may add to the header.
func packEntry(archive *tar.Writer, file, name string, options ...func(*tar.Header, fs.FileInfo)) error {
	info, err := os.Lstat(file)
	if err != nil || name == "." || info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
		return err
	}
	var link string
	if info.Mode().Type() == fs.ModeSymlink {
		if link, err = os.Readlink(file); err != nil {
			return err
		}
	}
	full, err := tar.FileInfoHeader(info, link)
	if err != nil {
		return err
	}
	// GNU's format passes names on as bytes, whatever the guest's locale.
	header := &tar.Header{Format: tar.FormatGNU, Typeflag: full.Typeflag, Name: name, Linkname: link, Size: full.Size, Mode: full.Mode}
	for _, option := range options {
		option(header, info)
	}
	if !info.Mode().IsRegular() {
		return archive.WriteHeader(header)
	}
	content, err := os.Open(file)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(archive, content, header.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was read: copy it again", file)
	}
	return err
}
