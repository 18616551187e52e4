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
	"path/filepath"
	"strings"
	"syscall"

	"mctl/pkg/system"
)

// A Reader finds and hashes a lab's inputs. It reads a file once, and again only after a write to it.
// It belongs to one goroutine.
type Reader struct {
	roots Roots
	// A folder's inputs leave out the machinefile, which counts by what it says, and the files that
	// mctl's own output goes to.
	machinefiles, outputs fileSet
	machinefilePaths      []string
	digests               map[uint64]string // by stamp
	large                 *largeFiles
	buffer                []byte
}

// NewReader returns one for a lab. It keeps the digests of large files from one command to the next
// in the file memo, unless that is empty.
func NewReader(roots Roots, machinefiles []string, memo string) *Reader {
	return &Reader{
		roots: roots, machinefiles: fileSetOf(machinefiles...), outputs: fileSetOf("/dev/stdout", "/dev/stderr"), machinefilePaths: machinefiles,
		digests: map[uint64]string{}, large: &largeFiles{path: memo}, buffer: make([]byte, 64<<10),
	}
}

// Roots returns those from which the labels count.
func (r *Reader) Roots() Roots { return r.roots }

// Read returns what is at the sources now.
func (r *Reader) Read(ctx context.Context, from Sources) (Set, error) {
	set := Set{Format: Format, Settings: map[string]string{}, Parts: from.Parts, Files: map[string]File{}}
	maps.Copy(set.Settings, from.Settings)
	newWalk := func(modes fs.FileMode, asSent bool) walk {
		return walk{Reader: r, ctx: ctx, into: set, modes: modes, asSent: asSent, seen: map[visit]*visited{}}
	}
	copied := newWalk(allModes, true)
	copied.everything = true
	err := errors.Join(copied.addAll(from.Sent...), newWalk(allModes, true).addAll(from.Mounted...), newWalk(executable, false).addAll(from.Named...))
	for _, pattern := range from.Patterns {
		err = errors.Join(err, newWalk(executable, false).addMatches(pattern))
	}
	for _, listing := range from.Synced {
		err = errors.Join(err, newWalk(allModes, true).addListed(listing))
	}
	return set, err
}

// ReadListed returns every file of a listing by its name, also those that count as no input.
func (r *Reader) ReadListed(ctx context.Context, folder Listing) (map[string]File, error) {
	files := map[string]File{}
	for _, name := range folder.Names {
		path := filepath.Join(folder.Root, name)
		info, err := os.Lstat(path)
		if err == nil && name != "." {
			files[name], err = r.fileOf(path, info, allModes)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return files, ctx.Err()
}

// Learn takes over the digests of an earlier set, so that the files which have not been written to since are not opened.
func (r *Reader) Learn(earlier Set) {
	r.LearnFiles(earlier.Files)
	if earlier.Trace != nil {
		for _, seen := range earlier.Trace.Paths {
			r.learn(seen.File)
		}
	}
}

// LearnFiles is Learn for what ReadListed has returned.
func (r *Reader) LearnFiles(files map[string]File) {
	for _, file := range files {
		r.learn(file)
	}
}

func (r *Reader) learn(file File) {
	if content, _, _ := strings.Cut(file.Digest, " "); file.Stamp != 0 {
		r.digests[file.Stamp] = content
	}
}

func (r *Reader) hash(path string, info fs.FileInfo) (digest string, err error) {
	stamp, isLarge := stampOf(info), info.Size() >= largeSize
	if digest = r.digests[stamp]; digest == "" && isLarge {
		digest = r.large.digest(stamp)
	}
	if digest == "" {
		if digest, err = hashFile(path, r.buffer); err != nil {
			return "", err
		}
		if isLarge {
			r.large.add(stamp, digest)
		}
	}
	r.digests[stamp] = digest
	return digest, nil
}

func hashFile(path string, buffer []byte) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	// Given the file itself, io would make a new buffer for each.
	if _, err := io.CopyBuffer(sum, struct{ io.Reader }{file}, buffer); err != nil {
		return "", err
	}
	return hex.EncodeToString(sum.Sum(nil)[:16]), nil
}

func identityOf(info fs.FileInfo) (device, inode uint64) {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return uint64(stat.Dev), stat.Ino //nolint:unconvert // it has another type on macOS
}

// stampOf includes the time of the inode's last change, which no tool can set back.
func stampOf(info fs.FileInfo) uint64 {
	device, inode := identityOf(info)
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %d %d %d", device, inode, info.Size(), info.ModTime().UnixNano(), system.ChangeTime(info)))
	return binary.BigEndian.Uint64(sum[:])
}
