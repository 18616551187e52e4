package hypervisor

import "testing"

func TestTheVolumesOfEveryReleasesCheckpointsAndTemplatesAreRecognized(t *testing.T) {
	const checkpoint, template = "402205e8a442bc3a9843", "5842ad115ff53361ece0b9eaaa9466740123456789abcdef"
	for volume, id := range map[string]string{
		"mctl-cache-" + checkpoint + "-node1+root.qcow2": checkpoint,
		"mctl-warm-" + template + "-template+memory":     template,
		"mctl-warm-" + template + "-template+complete":   template, // the marker of the first release
		"mctl-cache-9431ecf19702-web+root.qcow2":         "",       // of a lab that is called cache
	} {
		if got := SavedIn(volume).ID; got != id {
			t.Errorf("%s is taken for a part of %q", volume, got)
		}
	}
}
