package local

import (
	"testing"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/step/steptest"
)

func TestACommandRunsOnceInTheLabsFolderAndKnowsItsMachines(t *testing.T) {
	b := steptest.New(t, "a", "b", "c")
	b.Write("here", "")
	b.Add("look", Kind, Action{Command: `echo $MCTL_EVENT $MCTL_MACHINES; ls; basename "$MCTL_INVENTORY"`}).Hosts = []string{"a", "c"}
	b.Passes()
	b.Equal(b.Said(event.Output, ""), "step a c\nhere\ninventory.yaml\n")
	b.Equal(b.Had(), "a=look b= c=look")
}

func TestATimeoutEndsTheCommand(t *testing.T) {
	b := steptest.New(t, "a")
	b.Add("slow", Kind, Action{Command: "sleep 600"}).Timeout = time.Second
	b.Fails("it did not end within its timeout of 1s")
	b.Equal(b.Had(), "a=")
}
