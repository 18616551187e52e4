package fakevirt

import (
	"encoding/json"
	"maps"

	"mctl/pkg/guest/guesttest"
)

// The file of an overlay holds, as JSON, those of a guest's files that differ from its backing volume's.
// So a copy of it is right only over the same backing, as with qcow2.

// filesIn returns a copy of the files that a guest would see on a volume, or nil if it would not boot.
func (d *Daemon) filesIn(v *volume) guesttest.Files {
	switch {
	case v == nil:
		return nil
	case v.files != nil:
		return maps.Clone(v.files)
	case v.backing == "":
		return guesttest.FilesOn(v.data)
	}
	files := d.filesIn(d.volumeAt(v.backing))
	if files == nil || (len(v.data) > 0 && json.Unmarshal(v.data, &files) != nil) {
		return nil
	}
	return files
}

// content returns the bytes of a volume's file.
func (d *Daemon) content(v *volume) []byte {
	if v.files == nil {
		return v.data
	}
	return v.files.Changes(d.filesIn(d.volumeAt(v.backing)))
}
