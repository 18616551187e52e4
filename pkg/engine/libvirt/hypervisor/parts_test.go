package hypervisor

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"mctl/pkg/testenv"
)

func TestALayerRestsOnTheBackingThatMctlNamesAndOnNoFileThatItNamesItself(t *testing.T) {
	testenv.Slow(t)
	t.Chdir(t.TempDir())
	qemu := func(program string, args ...string) string {
		t.Helper()
		output, err := exec.Command(program, args...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s %s: %v\n%s", program, args, err, output)
		}
		return string(output)
	}
	rewrite := func(name, backing string) error {
		data, _ := os.ReadFile(name)
		content, err := replaceStart(bytes.NewReader(data), func(head []byte) ([]byte, error) { return layerOver(head, backing, "raw") })
		if err != nil {
			return err
		}
		data, _ = io.ReadAll(content)
		return os.WriteFile(name, data, 0o600)
	}
	for name, fill := range map[string]byte{"private": 1, "base": 2} {
		if err := os.WriteFile(name, bytes.Repeat([]byte{fill}, 1<<20), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	qemu("qemu-img", "create", "-f", "qcow2", "-b", "private", "-F", "raw", "layer")
	qemu("qemu-io", "-c", "write -P 3 0 64k", "layer")
	qemu("qemu-img", "snapshot", "-c", "old", "layer")
	if err := rewrite("layer", ""); err != nil || strings.Contains(qemu("qemu-img", "info", "layer"), "backing") {
		t.Errorf("it still has a backing file, or %v", err)
	}
	if err := rewrite("layer", "base"); err != nil {
		t.Fatal(err)
	}
	qemu("qemu-io", "-r", "-c", "read -P 3 0 64k", "-c", "read -P 2 64k 64k", "layer")

	qemu("qemu-img", "create", "-f", "qcow2", "-o", "data_file=data", "external", "1M")
	if err := rewrite("external", "base"); err == nil || !strings.Contains(err.Error(), "names a data file") {
		t.Errorf("got %v", err)
	}
	if err := rewrite("private", "base"); err == nil {
		t.Error("a file that is no qcow2 is taken")
	}
}

func TestASavedMemoryLosesItsDomainAndIsPaused(t *testing.T) {
	header := saveHeader{Magic: [len(saveMagic)]byte([]byte(saveMagic)), Version: saveVersion, Room: 2 * layerStart, WasRunning: 1}
	start, _ := header.with(strings.Repeat("<domain/>", 600))
	content, err := replaceStart(bytes.NewReader(append(start, "pages"...)), blankMemoryStart)
	if err != nil {
		t.Fatal(err)
	}
	data, _ := io.ReadAll(content)
	now, _ := parseSaveHeader(data)
	if rest := data[binary.Size(header):]; now.WasRunning != 0 || len(rest) != 2*layerStart+5 || string(bytes.TrimLeft(rest, "\x00")) != "pages" {
		t.Errorf("got %+v, and %d bytes", now, len(data))
	}
}
