package transfer

import (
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
			packed <- packSources(packer, sources, nameOf)
		case "as":
			packed <- packSources(packer, sources, func(string) string { return name })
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
	err := g.Client.Run(ctx, ssh.Command{Line: g.line(receiveScript+unpackScript, to, parent), Stdin: archive, Stdout: &stdout, Stderr: &stderr})
	close(answers)
	archive.CloseWithError(errGuestEnded)
	if err := <-packed; err != nil && !errors.Is(err, errGuestEnded) {
		return err
	}
	return stderr.explain(err)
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
				entries = append(entries, entry{file, name, found.Type()})
			}
			return err
		}); err != nil {
			return err
		}
	}
	return pack(w, entries, false)
}
