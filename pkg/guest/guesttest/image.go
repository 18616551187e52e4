package guesttest

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"testing/fstest"

	"mctl/pkg/ssh"
)

// The files of a guest that decide who it is and who may log in.
const (
	userFile       = "/etc/login-user" // the name of its one user
	authorizedFile = "/home/.ssh/authorized_keys"
	hostKeyFile    = "/etc/ssh/ssh_host_ed25519_key"
	cloudInitFile  = "/usr/bin/cloud-init"
)

// filesAt is where an image has its files. That is past the first packet of an
// upload, so a base that was cut off does not boot.
const filesAt = 300 << 10

// disk returns a raw disk from which a fake guest boots with these files.
func disk(f Files) ([]byte, error) {
	image := make([]byte, filesAt)
	copy(image[510:], "\x55\xaa")
	text, err := json.Marshal(f)
	return append(image, text...), err
}

// FilesOn returns the files of a disk, or nil if it does not boot.
func FilesOn(disk []byte) Files {
	var f Files
	if json.Unmarshal(disk[min(len(disk), filesAt):], &f) != nil {
		return nil
	}
	return f
}

// WriteCloudImage makes an image whose guests take their keys from a NoCloud seed.
func WriteCloudImage(path string) error {
	image, err := disk(Files{cloudInitFile: "yes"})
	return errors.Join(err, os.WriteFile(path, image, 0o644))
}

// WriteBox makes a Vagrant box, which holds the key that opens its guests at first.
func WriteBox(path string) error {
	shared, err := ssh.NewKeyPair()
	if err != nil {
		return err
	}
	host, err := ssh.NewKeyPair()
	if err != nil {
		return err
	}
	image, err := disk(Files{userFile: "vagrant", authorizedFile: shared.Public(), hostKeyFile: host.Private()})
	if err != nil {
		return err
	}
	var box bytes.Buffer
	archive := tar.NewWriter(&box)
	err = archive.AddFS(fstest.MapFS{
		"metadata.json":       {Data: []byte(`{"provider": "libvirt", "format": "qcow2", "virtual_size": 1}`)},
		"box.img":             {Data: image},
		"vagrant_private_key": {Data: []byte(shared.Private())},
	})
	return errors.Join(err, archive.Close(), os.WriteFile(path, box.Bytes(), 0o644))
}
