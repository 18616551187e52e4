package guest

import (
	"slices"
	"testing"
)

func TestTheConsolesTailIsItsLastLinesAsPlainText(t *testing.T) {
	got := lastLines("old\n\x1b[2J\x1b[0;32mOK\x1b[0m\r\n\n\x1bc\xff\aKernel panic\r", 2)
	if want := []string{"OK", "Kernel panic"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
