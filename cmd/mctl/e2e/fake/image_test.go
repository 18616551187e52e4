//go:build rig

package fake

import (
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// serveImages offers the images on the lab's own loopback, where every port is free.
func (l *lab) serveImages() {
	var listener net.Listener
	must(l.t, l.fake.Beside(func() (err error) {
		listener, err = net.Listen("tcp", "127.0.0.1:8080")
		return err
	}))
	server := &http.Server{Handler: http.FileServer(http.Dir(scratch))}
	go func() { _ = server.Serve(listener) }()
	l.t.Cleanup(func() { _ = server.Close() })
}

// checkStored checks that the name stands for an image that boots, and that the
// store holds so many disks and no part of another.
func (l *lab) checkStored(user string, disks int64) {
	l.t.Helper()
	var size int64
	must(l.t, filepath.Walk(l.path("images"), func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		return err
	}))
	disk, err := os.Stat(inScratch("cloud.img"))
	must(l.t, err)
	if records := int64(16 << 10); size > disks*disk.Size()+records {
		l.t.Errorf("the store holds %d bytes, more than %d disks of %d", size, disks, disk.Size())
	}
	l.run("up")
	if accounts := l.run("exec web -- cat /etc/passwd"); !strings.Contains(accounts, " "+user+":x:") {
		l.t.Errorf("the guest is not of the image with the user %s:\n%s", user, accounts)
	}
}

func TestAKillAtAnyStepOfImageAddIsMadeGood(t *testing.T) {
	const machinefile = "machines: {web: {image: golden, memory: 32MiB}}"
	testCrashes(t, []crash{
		{
			name: "a box from a file", machinefile: machinefile, command: "image add golden ../../fake.box",
			check: func(l *lab) { l.checkStored("vagrant", 1) },
		},
		{
			name: "a box from a URL", machinefile: machinefile, prepare: (*lab).serveImages, command: "image add golden http://127.0.0.1:8080/fake.box",
			check: func(l *lab) { l.checkStored("vagrant", 1) },
		},
		{
			name: "a disk in place of another image", machinefile: machinefile, command: "image add -f golden http://127.0.0.1:8080/cloud.img",
			prepare: func(l *lab) {
				l.serveImages()
				l.run("image add golden ../../fake.box")
			},
			check: func(l *lab) { l.checkStored("mctl", 2) },
		},
	})
}
