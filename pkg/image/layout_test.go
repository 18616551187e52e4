package image

import (
	"os/exec"
	"path/filepath"
	"testing"
)

func TestADiskIsUEFIOnlyWithASystemPartitionAndNoBootCode(t *testing.T) {
	t.Parallel()
	const makeDisk = `PATH=$PATH:/usr/sbin:/sbin
truncate -s 8M raw
printf "label: $1\nsize=1MiB, type=linux\ntype=$2\n" | sfdisk --quiet raw
printf "$3" | dd of=raw conv=notrunc
qemu-img convert -c -f raw -O qcow2 raw qcow2`
	for _, c := range []struct {
		table, partition, bootCode string
		want                       bool
	}{{"gpt", "uefi", "", true}, {"gpt", "uefi", `\353\143`, false}, {"gpt", "linux", "", false}, {"dos", "uefi", `\353\143`, false}} {
		build := exec.Command("sh", "-ec", makeDisk, "sh", c.table, c.partition, c.bootCode)
		build.Dir = t.TempDir()
		if out, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		for _, format := range []string{"raw", "qcow2"} {
			image := mustAsk(t, newTestStore(t), filepath.Join(build.Dir, format), nil)
			if got := image.Layout(); got != (Layout{Size: 8 << 20, UEFIOnly: c.want}) {
				t.Errorf("%+v as %s gave %+v", c, format, got)
			}
		}
	}
}
