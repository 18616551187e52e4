package image

import (
	"path/filepath"
	"testing"

	"mctl/pkg/image/ref"
)

func TestAWellKnownBoxLeadsToTheNearestImageOfTheCatalog(t *testing.T) {
	for box, want := range map[string]string{
		"generic/ubuntu2204": "ubuntu/22.04", "bento/ubuntu-24.04": "ubuntu/24.04", "ubuntu/focal64": "ubuntu/22.04", "ubuntu/plucky64": "ubuntu/26.04",
		"debian/bookworm64": "debian/12", "debian/testing64": "debian/13", "cloud-image/debian-13": "debian/13", "geerlingguy/debian10": "debian/12",
		"almalinux/9": "alma/9", "bento/rockylinux-8.10": "rocky/8", "generic/rhel9": "alma/9", "centos/7": "centos-stream/9",
		"bento/centos-stream-10": "centos-stream/10", "fedora/41-cloud-base": "fedora/44", "generic/alpine319": "alpine/3.23",
		"archlinux/archlinux": "arch/latest", "generic/arch": "arch/latest", "opensuse/Leap-15.6.x86_64": "opensuse/16.0",
		"opensuse/Tumbleweed.x86_64": "opensuse/tumbleweed", "generic/freebsd14": "", "acme/search": "",
		"acme/fedora": "fedora/44", "fedora/45-cloud-base": "fedora/45",
	} {
		if got, _ := Nearest(box); got.Name != want {
			t.Errorf("%s gave %q, want %q", box, got.Name, want)
		}
	}
}

func TestOnlyAWellKnownPublishersBoxHasASubstitute(t *testing.T) {
	type answer struct {
		image string
		same  bool
	}
	for box, want := range map[string]answer{
		"ubuntu/jammy64": {"ubuntu/22.04", true}, "Ubuntu/Noble64": {"ubuntu/24.04", true}, "ubuntu/focal64": {"ubuntu/22.04", false},
		"ubuntu/disco64": {"ubuntu/22.04", false}, "ubuntu/mantic64": {"ubuntu/24.04", false}, "hashicorp/bionic64": {"ubuntu/22.04", false},
		"debian/bookworm64": {"debian/12", true}, "debian/contrib-buster64": {"debian/12", false}, "debian/testing64": {"debian/13", false},
		"bento/debian-12.5": {"debian/12", true}, "bento/ubuntu-22.04-arm64": {"ubuntu/22.04", true}, "bento/almalinux-9": {"alma/9", true},
		"generic/rocky9": {"rocky/9", true}, "generic/rhel9": {"alma/9", false}, "generic/centos9s": {"centos-stream/9", true},
		"generic-x64/debian12": {"debian/12", true}, "generic/arch": {"arch/latest", true}, "geerlingguy/rockylinux8": {"rocky/8", true},
		"cloud-image/ubuntu-24.04": {"ubuntu/24.04", true}, "almalinux/8": {"alma/8", true}, "rockylinux/9": {"rocky/9", true},
		"centos/7": {"centos-stream/9", false}, "centos/stream9": {"centos-stream/9", true}, "fedora/44-cloud-base": {"fedora/44", true},
		"acme/ubuntu2204-with-our-app": {}, "ubuntu": {}, "generic/freebsd14": {}, "bento/amazonlinux-2": {}, "./ubuntu/jammy64": {},
		"ubuntu/jammy64.box": {},
	} {
		got, found := SubstituteFor(box)
		if (answer{got.Name, got.Same}) != want || found != (want.image != "") {
			t.Errorf("%s gave %s, same: %t, found: %t; want %+v", box, got.Name, got.Same, found, want)
		}
	}
}

func TestABoxIsOnThisHostIfTheStoreOrVagrantHasIt(t *testing.T) {
	t.Parallel()
	s, home := newTestStore(t), t.TempDir()
	put(t, filepath.Join(home, "boxes/bento-VAGRANTSLASH-debian-12/2.0/amd64/libvirt/metadata.json"), []byte(v1Metadata))
	put(t, filepath.Join(home, "boxes/bento-VAGRANTSLASH-debian-11/2.0/parallels/metadata.json"), []byte(`{"provider": "parallels"}`))
	_, err := s.Add(t.Context(), "ubuntu/jammy64", atPath(putImage(t, tinyQcow2()), nil))
	check(t, err)
	for name, want := range map[string]bool{
		"bento/debian-12": true, "bento/debian-12@2.0": true, "bento/debian-12@3.0": false,
		"bento/debian-11": false, "ubuntu/jammy64": true, "ubuntu/noble64": false,
	} {
		box, err := ref.Parse(name)
		check(t, err)
		if got := s.Has(Request{Ref: box, Getenv: environment(map[string]string{"VAGRANT_HOME": home})}); got != want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
