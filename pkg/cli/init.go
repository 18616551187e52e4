package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"mctl/pkg/image"
	"mctl/pkg/lab"
	"mctl/pkg/machinefile"
	"mctl/pkg/usage"
)

func (a *app) initCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init [IMAGE]",
		Short: "Write a first machinefile",
		Long:  "IMAGE is " + image.Default + " unless you name another.",
		Example: `  mctl init
  mctl init ubuntu/24.04
  mctl init ~/images/golden.box`,
		Args: cobra.MaximumNArgs(1),
		RunE: a.withOptions(func(_ context.Context, o lab.Options, args []string) error {
			path, err := writeFirstMachinefile(o, cmp.Or(append(args, "")[0], image.Default))
			if err != nil {
				return err
			}
			return result(a, map[string]string{"file": path}, fmt.Sprintf("Wrote %s. Edit it, then run `mctl up`.\n", path))
		}),
	}
}

// writeFirstMachinefile returns the path of the file. It overwrites none.
func writeFirstMachinefile(o lab.Options, source string) (string, error) {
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
	_, err = file.Write(machinefile.Template(source))
	return path, errors.Join(err, file.Close())
}
