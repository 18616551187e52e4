package hypervisor

import (
	"encoding/xml"
	"io/fs"
	"net"
	"os"
	"strings"
	"time"
)

// forgetDeadGuests removes the session daemon's notes on guests of mctl's that
// no longer run. Outside /run those notes outlive a reboot, and the daemon would
// start by killing whichever processes have the guests' ids now.
func forgetDeadGuests(runtime string) {
	root, err := os.OpenRoot(runtime)
	if err != nil {
		return
	}
	defer root.Close()
	notes, _ := fs.Glob(root.FS(), "libvirt/qemu/run/mctl-*.xml")
	for _, note := range notes {
		var status struct {
			Monitor struct {
				Path string `xml:"path,attr"`
			} `xml:"monitor"`
		}
		if data, err := root.ReadFile(note); err != nil || xml.Unmarshal(data, &status) != nil || status.Monitor.Path == "" {
			continue
		}
		// Its monitor's socket, unlike its id, can be no other process's.
		if conn, err := net.DialTimeout("unix", status.Monitor.Path, time.Second); err == nil {
			_ = conn.Close()
		} else if absent(err) {
			_ = root.Remove(strings.TrimSuffix(note, ".xml") + ".pid")
			_ = root.Remove(note)
		}
	}
}

// keepSavedGuestsAsleep keeps the session daemon from starting mctl's guests as it starts. Newer
// releases of libvirt save running guests at a logout, and mark them to be started once. They would
// then run without their switch, their ports and the right time, after any command of mctl's.
func keepSavedGuestsAsleep(config string) {
	root, err := os.OpenRoot(config)
	if err != nil {
		return
	}
	defer root.Close()
	marks, _ := fs.Glob(root.FS(), "libvirt/qemu/autostart/mctl-*.xml.once")
	for _, mark := range marks {
		_ = root.Remove(mark)
	}
}
