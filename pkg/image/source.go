package image

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"

	"mctl/pkg/image/ref"
)

// A source records what was learned by reading one version of a file.
type source struct {
	Path        string `json:"path"`
	Stamp       stamp  `json:"stamp"`
	Sums        sums   `json:"sums"` // SHA-256, and those that were asked for
	Format      format `json:"format"`
	VirtualSize int64  `json:"virtual_size,omitempty"` // of a disk
}

// image describes a source that is itself a disk.
func (s source) image(kind Kind) Image {
	return Image{
		Digest: s.Sums.digest(), Kind: kind, Disk: s.Path, Format: string(s.Format),
		Size: s.Stamp.Size, VirtualSize: s.VirtualSize, stamp: s.Stamp, sha512: s.Sums[ref.SHA512],
	}
}

// identify checks and hashes the user's file at path, unless that was done
// before, and holds it to the pin.
func (j job) identify(ctx context.Context, path string) (source, error) {
	file, now, err := openRegular(path)
	if err != nil {
		return source{}, err
	}
	defer file.Close()

	further := []string{j.Pin.Algorithm, j.published.Algorithm}
	if j.adding { // a later pin cannot ask the file, which may be gone
		further = append(further, ref.SHA512)
	}
	name := hashOf([]byte(path))
	recordPath := j.path(sourcesDir, name+".json")
	recall := func() (source, bool) {
		src, ok := readRecord[source](recordPath)
		src.Path = path // JSON mangles a name that is not UTF-8
		lacks := func(algorithm string) bool { return algorithm != "" && src.Sums[algorithm] == "" }
		return src, ok && src.Stamp == now && isDigest(src.Sums.digest()) && !slices.ContainsFunc(further, lacks)
	}
	src, known := recall()
	if !known {
		lock, err := j.lock(ctx, "source-"+name)
		if err != nil {
			return source{}, err
		}
		defer lock.Close()
		src, known = recall()
	}
	if !known {
		src, err = j.examine(ctx, file, now, further)
		// A file that is still being written looks cut off, which would mislead.
		if err := now.verify(file); err != nil {
			return source{}, err
		}
		if err == nil {
			err = writeRecord(recordPath, src)
		}
		if err != nil {
			return source{}, err
		}
	}
	return src, src.Sums.verify(j.Pin, j.published)
}

func (j job) examine(ctx context.Context, file *os.File, now stamp, further []string) (source, error) {
	if err := now.waitPast(ctx); err != nil {
		return source{}, err
	}
	content := io.NewSectionReader(file, 0, now.Size)
	format, virtualSize, err := inspect(ctx, content)
	if err != nil {
		return source{}, err
	}
	found, err := hashFile(ctx, content, filepath.Base(file.Name()), j.Emit, further...)
	return source{Path: file.Name(), Stamp: now, Sums: found, Format: format, VirtualSize: virtualSize}, err
}
