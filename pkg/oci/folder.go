package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

const lockPoll = 20 * time.Millisecond

// A folderBackend is a folder in OCI's image layout. Several processes may use it, which the library's
// own store does not allow. Each has a shared lock on the folder, which keeps Tidy from removing blobs,
// and changes the index under an exclusive lock on the folder of the blobs.
type folderBackend struct {
	root string

	mu   sync.Mutex
	lock *flock.Flock
}

func newFolder(root string) *folderBackend { return &folderBackend{root: root, lock: lockOn(root)} }

func lockOn(folder string) *flock.Flock { return flock.New(folder, flock.SetFlag(os.O_RDONLY)) }

// IsFolder reports whether a path is a folder in OCI's image layout.
func IsFolder(path string) bool {
	_, err := os.Stat(filepath.Join(path, v1.ImageLayoutFile))
	return err == nil
}

func (f *folderBackend) blobs() string { return filepath.Join(f.root, v1.ImageBlobsDir, "sha256") }

func (f *folderBackend) path(d digest.Digest) string { return filepath.Join(f.blobs(), d.Encoded()) }

func (f *folderBackend) close() { _ = f.lock.Close() }

func (f *folderBackend) retry(ctx context.Context, work func() (int64, error)) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	_, err := work()
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNotFound
	}
	return err
}

// use takes the shared lock, and if the folder is to be written to, makes it.
func (f *folderBackend) use(ctx context.Context, writing bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if writing {
		if err := f.create(); err != nil {
			return err
		}
	}
	_, err := f.lock.TryRLockContext(ctx, lockPoll)
	return err
}

func (f *folderBackend) create() error {
	// The marker is made first, so another writer's files are never seen without it.
	if entries, _ := os.ReadDir(f.root); len(entries) > 0 && !IsFolder(f.root) {
		return errors.New("the folder has other files, and is not in OCI's image layout: name a new or empty one")
	}
	if err := os.MkdirAll(f.root, 0o777); err != nil {
		return err
	}
	marker := filepath.Join(f.root, v1.ImageLayoutFile)
	if info, err := os.Stat(marker); err != nil || info.Size() == 0 {
		if err := os.WriteFile(marker, []byte(`{"imageLayoutVersion":"1.0.0"}`), 0o666); err != nil {
			return err
		}
	}
	return os.MkdirAll(f.blobs(), 0o777)
}

// openFile refuses a link or a pipe, with which a folder from elsewhere could name a file of this host, or hang.
func openFile(path string) (*os.File, error) {
	if info, err := os.Lstat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, ErrDamaged
	}
	return os.Open(path)
}

func readSmall(path string) ([]byte, error) {
	file, err := openFile(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxManifest))
}

func (f *folderBackend) index() (v1.Index, error) {
	index := v1.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: v1.MediaTypeImageIndex, Manifests: []Blob{}}
	data, err := readSmall(filepath.Join(f.root, v1.ImageIndexFile))
	if errors.Is(err, fs.ErrNotExist) {
		return index, nil
	} else if err != nil {
		return index, err
	}
	if json.Unmarshal(data, &index) != nil || slices.ContainsFunc(index.Manifests, func(b Blob) bool { return CheckBlob(b) != nil }) {
		return index, fmt.Errorf("its %s: %w", v1.ImageIndexFile, ErrDamaged)
	}
	return index, nil
}

func tagOf(b Blob) string { return b.Annotations[v1.AnnotationRefName] }

func (f *folderBackend) changeIndex(ctx context.Context, change func([]Blob) []Blob) error {
	lock := lockOn(f.blobs())
	defer lock.Close()
	if _, err := lock.TryLockContext(ctx, lockPoll); err != nil {
		return err
	}
	index, err := f.index()
	if err != nil {
		return err
	}
	index.Manifests = change(index.Manifests)
	data, _ := json.Marshal(index) // it came from JSON
	return renameio.WriteFile(filepath.Join(f.root, v1.ImageIndexFile), data, 0o666, renameio.WithTempDir(f.blobs()))
}

func (f *folderBackend) tags(ctx context.Context) (all []string, err error) {
	if err := f.use(ctx, false); err != nil {
		return nil, err
	}
	index, err := f.index()
	for _, b := range index.Manifests {
		all = append(all, tagOf(b))
	}
	return all, err
}

func (f *folderBackend) readManifest(ctx context.Context, reference string) ([]byte, error) {
	if err := f.use(ctx, false); err != nil {
		return nil, err
	}
	b := Blob{Digest: digest.Digest(reference)}
	if CheckBlob(b) != nil {
		index, err := f.index()
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(index.Manifests, func(b Blob) bool { return tagOf(b) == reference })
		if i < 0 && (len(index.Manifests) != 1 || reference != (Location{}).Tag()) { // another tool may have named the only one
			return nil, ErrNotFound
		}
		b = index.Manifests[max(i, 0)]
	}
	data, err := readSmall(f.path(b.Digest))
	if err == nil && digest.FromBytes(data) != b.Digest {
		err = fmt.Errorf("its manifest: %w", ErrDamaged)
	}
	return data, err
}

func (f *folderBackend) writeManifest(ctx context.Context, b Blob, data []byte, tag string) error {
	if err := renameio.WriteFile(f.path(b.Digest), data, 0o666, renameio.WithTempDir(f.blobs())); err != nil || tag == "" {
		return err
	}
	b.Annotations = map[string]string{v1.AnnotationRefName: tag}
	return f.changeIndex(ctx, func(all []Blob) []Blob {
		return append(slices.DeleteFunc(all, func(old Blob) bool { return tagOf(old) == tag }), b)
	})
}

// has is asked only by a writer, who replaces a blob that is damaged or cannot be read.
func (f *folderBackend) has(ctx context.Context, b Blob) (bool, error) {
	if err := f.use(ctx, true); err != nil {
		return false, err
	}
	file, err := openFile(f.path(b.Digest))
	var found digest.Digest
	if err == nil {
		defer file.Close()
		found, err = digest.FromReader(io.LimitReader(file, b.Size+1))
	}
	return err == nil && found == b.Digest, nil
}

func (f *folderBackend) open(_ context.Context, b Blob, offset int64) (io.ReadCloser, int64, error) {
	file, err := openFile(f.path(b.Digest))
	if err != nil {
		return nil, 0, err
	}
	offset, _ = file.Seek(offset, io.SeekStart)
	return file, offset, nil
}

func (f *folderBackend) write(_ context.Context, b Blob, content io.Reader) error {
	file, err := renameio.NewPendingFile(f.path(b.Digest), renameio.WithTempDir(f.blobs()), renameio.WithPermissions(0o666))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// Tidy takes tags out of a folder, and removes the blobs that no manifest needs. It leaves those to a
// later call while another process uses the folder. The caller has no transfer under way. A registry is
// left to its own rules.
func (r *Repository) Tidy(ctx context.Context, untag []string) error {
	f, is := r.backend.(*folderBackend)
	if !is {
		return nil
	}
	if err := f.changeIndex(ctx, func(all []Blob) []Blob {
		return slices.DeleteFunc(all, func(b Blob) bool { return slices.Contains(untag, tagOf(b)) })
	}); err != nil {
		return err
	}
	f.close()
	alone := lockOn(f.root)
	defer alone.Close()
	if locked, err := alone.TryLock(); !locked {
		return err
	}
	index, err := f.index()
	if err != nil {
		return err
	}
	needed := map[string]bool{}
	if err := f.mark(index.Manifests, needed); err != nil {
		return err
	}
	// Through a root, since a link in a folder from elsewhere must not lead the removals out of it.
	root, err := os.OpenRoot(f.root)
	if err != nil {
		return err
	}
	defer root.Close()
	blobs, _ := filepath.Rel(f.root, f.blobs())
	entries, err := fs.ReadDir(root.FS(), blobs)
	for _, entry := range entries {
		if !needed["sha256:"+entry.Name()] {
			err = errors.Join(err, root.Remove(filepath.Join(blobs, entry.Name())))
		}
	}
	return err
}

// mark notes manifests, and all that they need.
func (f *folderBackend) mark(manifests []Blob, needed map[string]bool) error {
	for _, b := range manifests {
		if needed[b.Digest.String()] || CheckBlob(b) != nil {
			continue
		}
		needed[b.Digest.String()] = true
		data, err := readSmall(f.path(b.Digest))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		var m Manifest
		_ = json.Unmarshal(data, &m) // one that is gone or damaged has no use for its blobs
		for _, blob := range append(m.Layers, m.Config) {
			needed[blob.Digest.String()] = true
		}
		if err := f.mark(m.Manifests, needed); err != nil {
			return err
		}
	}
	return nil
}
