package inputs

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"mctl/pkg/system"
)

// A Reader finds and hashes a lab's inputs. It reads a file once, and again only after a write to it.
// It belongs to one goroutine.
type Reader struct {
	dir string
	// A folder's inputs leave out the machinefile, which counts by what it says, and the files that
	// mctl's own output goes to.
	machinefiles, outputs fileSet
	digests               map[uint64]string // by stamp
	buffer                []byte
}

// NewReader returns one for the lab in dir.
func NewReader(dir string, machinefiles []string) *Reader {
	return &Reader{
		dir: dir, machinefiles: fileSetOf(machinefiles...), outputs: fileSetOf("/dev/stdout", "/dev/stderr"),
		digests: map[uint64]string{}, buffer: make([]byte, 64<<10),
	}
}

// Read returns what is at the sources now.
func (r *Reader) Read(ctx context.Context, from Sources) (Set, error) {
	return r.read(ctx, from, len(from.Sent) > 0)
}

// ReadAgain is Read for a comparison with an earlier set. It lists the files in the way that the
// earlier one does, and does not open those that have not been written to since.
func (r *Reader) ReadAgain(ctx context.Context, from Sources, earlier Set) (Set, error) {
	for _, file := range earlier.Files {
		if content, _, _ := strings.Cut(file.Digest, " "); file.Stamp != 0 {
			r.digests[file.Stamp] = content
		}
	}
	return r.read(ctx, from, earlier.AsSent)
}

func (r *Reader) read(ctx context.Context, from Sources, asSent bool) (Set, error) {
	set := Set{Settings: map[string]string{}, Files: map[string]File{}, MayHoldOutputs: from.MayHoldOutputs, AsSent: asSent}
	maps.Copy(set.Settings, from.Settings)
	for _, path := range slices.Concat(from.Named, from.Sent) {
		set.named = append(set.named, Label(r.dir, path))
	}
	read := walk{Reader: r, ctx: ctx, into: set, modes: executable, seen: map[string]bool{}}
	whole := read
	whole.modes = allModes
	sent := whole
	sent.asSent = asSent
	err := errors.Join(read.addAll(from.Named...), sent.addAll(from.Sent...), whole.addAll(from.Mounted...), read.addAll(from.Folders...))
	for _, listing := range from.Synced {
		err = errors.Join(err, whole.addListed(listing))
	}
	for _, pattern := range from.Patterns {
		err = errors.Join(err, read.addMatches(pattern))
	}
	return set, err
}

func (r *Reader) hash(path string, stamp uint64) (string, error) {
	if digest, known := r.digests[stamp]; known {
		return digest, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	// Given the file itself, io would make a new buffer for each.
	if _, err := io.CopyBuffer(sum, struct{ io.Reader }{file}, r.buffer); err != nil {
		return "", err
	}
	r.digests[stamp] = hex.EncodeToString(sum.Sum(nil)[:16])
	return r.digests[stamp], nil
}

// stampOf includes the time of the inode's last change, which no tool can set back.
func stampOf(info fs.FileInfo) uint64 {
	stat, _ := info.Sys().(*syscall.Stat_t)
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %d %d %d", stat.Dev, stat.Ino, stat.Size, info.ModTime().UnixNano(), system.ChangeTime(info)))
	return binary.BigEndian.Uint64(sum[:])
}
