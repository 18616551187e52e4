package hypervisor

import "testing"

func TestAMalformedQueryOrPortIsRefused(t *testing.T) {
	for _, uri := range []string{"qemu:///system?socket=/a;b", "qemu:///system?socket=/100%/s", "qemu+ssh://big:99999/system"} {
		if a, err := ParseURI(uri); err == nil {
			t.Errorf("%s gave %#v", uri, a)
		}
	}
}
