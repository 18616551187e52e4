package checkpoint

import (
	"os"
	"strings"
	"testing"

	"mctl/pkg/event"
	"mctl/pkg/machinefile"
)

func TestNoCheckpointIsSavedOnceASharedFileHasChanged(t *testing.T) {
	for written, want := range map[string]bool{"www/index.html": false, "www/ticket": true, "README.md": true} {
		c := newCheckout(t, strings.Replace(machines, "to: /srv,", "to: /srv, type: shared,", 1)+"  - {name: base, shell: date, cache: {inputs: [site.yml]}}")
		file, err := machinefile.Load(c.dir+"/machinefile.yaml", os.LookupEnv)
		c.ok(err)
		cache := &Cache{Reader: NewReader(file, c.environ), Steps: file.Steps, Emit: event.Discard}
		cache.Begin(t.Context(), Start{})
		c.ok(cache.Booted(t.Context()))
		cache.Passed(t.Context(), "")
		c.write(written, "two")
		if got := cache.Passed(t.Context(), "base"); got != want {
			t.Errorf("after a write to %s, a checkpoint is due: %t", written, got)
		}
	}
}
