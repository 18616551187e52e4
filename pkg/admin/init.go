package admin

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"mctl/pkg/lab"
	"mctl/pkg/machinefile"
	"mctl/pkg/usage"
)

// Init writes a first machinefile, and returns its path. It overwrites none.
func Init(o lab.Options, image string) (string, error) {
	path := filepath.Join(o.Dir, "machinefile.yaml")
	if o.Machinefile != "" {
		path = o.Abs(o.Machinefile)
	} else if found, err := machinefile.Find(o.Dir); err == nil && filepath.Dir(found) == o.Dir {
		path = found
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return "", usage.Errorf("%s exists: edit it, or remove it first", path)
	} else if err != nil {
		return "", err
	}
	_, err = file.Write(machinefile.Template(image))
	return path, errors.Join(err, file.Close())
}
