package image

import (
	"archive/tar"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/klauspost/compress/gzip"

	"mctl/pkg/event"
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
