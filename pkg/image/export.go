package image

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"github.com/klauspost/compress/gzip"

	"mctl/pkg/event"
	"mctl/pkg/image/ref"
)

// boxVagrantfile has Vagrant log in with the box's key. Vagrant would share the
// project over NFS, for which most guests have no client.
const boxVagrantfile = `Vagrant.configure("2") do |config|
  config.ssh.private_key_path = File.expand_path("` + privateKeyFile + `", __dir__)
  config.vm.synced_folder ".", "/vagrant", disabled: true
end
`

// CheckExport returns the virtual size of a qcow2 disk that is whole and stands alone.
func CheckExport(ctx context.Context, disk *os.File) (int64, error) {
	now, err := stampOf(disk)
	if err != nil {
		return 0, err
	}
	f, virtualSize, err := inspect(ctx, io.NewSectionReader(disk, 0, now.Size))
	if err == nil && f != formatQcow2 {
		err = fmt.Errorf("it is %s, not qcow2", f)
	}
	return virtualSize, err
}

// WriteBox packs a qcow2 disk as a libvirt box that privateKey opens.
func WriteBox(ctx context.Context, w io.Writer, disk *os.File, virtualSize int64, arch, privateKey string, emit event.Sink) error {
	now, err := stampOf(disk)
	if err != nil {
		return err
	}
	metadata, err := json.Marshal(struct {
		Provider     string `json:"provider"`
		Architecture string `json:"architecture"`
		Format       format `json:"format"`
		VirtualSize  int64  `json:"virtual_size"`
	}{"libvirt", arch, formatQcow2, (virtualSize + 1<<30 - 1) >> 30})
	if err != nil {
		return err
	}
	compressed := gzip.NewWriter(w)
	archive := tar.NewWriter(compressed)
	begin := func(name string, size int64) error {
		return archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: time.Now(), Format: tar.FormatGNU})
	}
	for _, file := range [][2]string{{metadataFile, string(metadata)}, {"Vagrantfile", boxVagrantfile}, {privateKeyFile, privateKey}} {
		if err := begin(file[0], int64(len(file[1]))); err != nil {
			return err
		}
		if _, err := io.WriteString(archive, file[1]); err != nil {
			return err
		}
	}
	if err := begin(v1DiskFile, now.Size); err != nil {
		return err
	}
	progress := meter{file: io.NewSectionReader(disk, 0, now.Size), name: "packing the box", emit: emit}
	if err := copyChunks(ctx, archive, progress.reader()); err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	progress.finish()
	return compressed.Close()
}

// WriteChecksum writes a file's SHA-256 beside it, in the form that `sha256sum -c` reads, and returns it.
func WriteChecksum(ctx context.Context, path string) (ref.Checksum, error) {
	file, err := os.Open(path)
	if err != nil {
		return ref.Checksum{}, err
	}
	defer file.Close()
	hash := sha256.New()
	if err := copyChunks(ctx, hash, file); err != nil {
		return ref.Checksum{}, err
	}
	sum := ref.Checksum{Algorithm: ref.SHA256, Hex: hex.EncodeToString(hash.Sum(nil))}
	return sum, renameio.WriteFile(path+ChecksumSuffix, []byte(sum.Hex+"  "+filepath.Base(path)+"\n"), 0o666, renameio.WithTempDir(filepath.Dir(path)))
}

// ChecksumSuffix makes the name of the file that WriteChecksum writes.
const ChecksumSuffix = ".sha256"
