package machinefile

import (
	"testing"

	"mctl/pkg/model"
)

func TestMemoryAsPeopleTypeIt(t *testing.T) {
	for text, want := range map[string]model.Size{
		"2G": 2 * model.GiB, "2 gb": 2 * model.GiB, "2048": 2 * model.GiB, "2Gi": 2 * model.GiB, "2\u00a0GiB": 2 * model.GiB, "1.5 GB": 1536 * model.MiB, "1.1G": 1127 * model.MiB,
		"": 0, "G": 0, "-1G": 0, "1e3": 0, "2,048": 0, "2 048": 0, "2": 0, "2147483648": 0, "2X": 0, "99999999999T": 0,
	} {
		if got, err := memorySizes.parse(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestSizeString(t *testing.T) {
	for size, want := range map[model.Size]string{0: "0 B", 384 * model.MiB: "384 MiB", 1536 * model.MiB: "1.5 GiB", model.GiB - 1: "1 GiB", 2048 * model.TiB: "2048 TiB"} {
		equal(t, size.String(), want)
	}
}
