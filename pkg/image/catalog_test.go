package image

import (
	"crypto/md5"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mctl/pkg/image/ref"
)

func TestEachPublishersChecksumFileVerifiesItsImage(t *testing.T) {
	t.Parallel()
	disk := tinyQcow2()
	// In a list, %[1]s is the file's name, %[2]s its SHA-256 and %[3]s its SHA-512.
	const signed = "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n# %[1]s: 1 bytes\nSHA256 (%[1]s) = %[2]s\n-----BEGIN PGP SIGNATURE-----\n\nabcd\n"
	alpine := "/dl-cdn.alpinelinux.org/alpine/v3.24/releases/cloud/"
	var listing string
	for name := range strings.FieldsSeq(`generic_alpine-3.24.1-x86_64-bios-cloudinit-r0 alpine-3.24.10-x86_64-cloudinit-r0 alpine-3.24.10-x86_64-cloudinit-r1
		alpine-3.24.9-x86_64-cloudinit-r0 alpine-3.24.11-x86_64-tiny-r0 alpine-3.24.11-x86_64-cloudinit-metal-r0 gcp_alpine-3.24.12-x86_64-bios-cloudinit-r0
		generic_alpine-3.24.1-aarch64-uefi-cloudinit-r0`) {
		listing += fmt.Sprintf("<a href=\"%s.qcow2\">x</a>\n", name)
	}
	for _, c := range []struct{ name, arch, file, checksums, list string }{
		{"debian/13", AMD64, "/cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2", "SHA512SUMS", sha512Of(nil) + "  %[1]s.json\n%[3]s  %[1]s\n"},
		{"ubuntu/24.04", ARM64, "/cloud-images.ubuntu.com/releases/noble/release/ubuntu-24.04-server-cloudimg-arm64.img", "SHA256SUMS", "%[2]s *%[1]s\n"},
		{"fedora/44", ARM64, "/dl.fedoraproject.org/pub/fedora/linux/releases/44/Cloud/aarch64/images/Fedora-Cloud-Base-Generic-44-1.7.aarch64.qcow2", "Fedora-Cloud-44-1.7-aarch64-CHECKSUM", signed},
		{"rocky/9", AMD64, "/dl.rockylinux.org/pub/rocky/9/images/x86_64/Rocky-9-GenericCloud-Base.latest.x86_64.qcow2", "Rocky-9-GenericCloud-Base.latest.x86_64.qcow2.CHECKSUM", "# %[1]s: 1 bytes\nSHA256 (%[1]s) = %[2]s\n"},
		{"alma/10", AMD64, "/repo.almalinux.org/almalinux/10/cloud/x86_64/images/AlmaLinux-10-GenericCloud-latest.x86_64.qcow2", "CHECKSUM", "%[2]s  %[1]s\r\n"},
		{"centos-stream/10", ARM64, "/cloud.centos.org/centos/10-stream/aarch64/images/CentOS-Stream-GenericCloud-10-latest.aarch64.qcow2", "CentOS-Stream-GenericCloud-10-latest.aarch64.qcow2.SHA256SUM", "# %[1]s: 1 bytes\nSHA256 (%[1]s) = %[2]s\n"},
		{"arch/latest", AMD64, "/geo.mirror.pkgbuild.com/images/latest/Arch-Linux-x86_64-cloudimg.qcow2", "Arch-Linux-x86_64-cloudimg.qcow2.SHA256", "%[2]s  %[1]s\n"},
		{"opensuse/16.0", AMD64, "/download.opensuse.org/distribution/leap/16.0/appliances/Leap-16.0-Minimal-VM.x86_64-Cloud.qcow2", "Leap-16.0-Minimal-VM.x86_64-Cloud.qcow2.sha256", "%[2]s  Leap-16.0-Minimal-VM.x86_64-Cloud-Build18.75.qcow2\n"},
		{"opensuse/tumbleweed", AMD64, "/download.opensuse.org/tumbleweed/appliances/openSUSE-Tumbleweed-Minimal-VM.x86_64-Cloud.qcow2", "openSUSE-Tumbleweed-Minimal-VM.x86_64-Cloud.qcow2.sha256", "%[2]s  %[1]s\n"},
		{"alpine/3.24", AMD64, alpine + "alpine-3.24.10-x86_64-cloudinit-r1.qcow2", "alpine-3.24.10-x86_64-cloudinit-r1.qcow2.sha512", "%[3]s\n"},
		{"alpine/3.24", ARM64, alpine + "generic_alpine-3.24.1-aarch64-uefi-cloudinit-r0.qcow2", "generic_alpine-3.24.1-aarch64-uefi-cloudinit-r0.qcow2.sha512", "%[3]s  %[1]s\n"},
	} {
		t.Run(c.name+" "+c.arch, func(t *testing.T) {
			s, checksums := newTestStore(t), path.Join(path.Dir(c.file), c.checksums)
			web := serve(t, map[string][]byte{alpine: []byte(listing), c.file: rawDisk(512), checksums: []byte("nothing")})
			r := request(t, c.name, map[string]string{"MCTL_IMAGE_MIRROR": web.URL + "/"})
			r.Arch = c.arch
			_, err := s.Resolve(t.Context(), r)
			wantError(t, err, "has no checksum for "+path.Base(c.file))
			web.set(checksums, fmt.Appendf(nil, c.list, path.Base(c.file), hashOf(disk), sha512Of(disk)))
			_, err = s.Resolve(t.Context(), r)
			wantError(t, err, "its publisher lists")
			wantNothingStored(t, s)

			web.set(c.file, disk)
			image, err := s.Resolve(t.Context(), r)
			check(t, err)
			wantDisk(t, image, disk)
			// The checksum file alone shows that there is nothing newer.
			web.set(c.file, nil)
			r.Refresh = true
			_, err = s.Resolve(t.Context(), r)
			check(t, err)
			web.Close()
			r.Refresh = false
			_, err = s.Resolve(t.Context(), r)
			check(t, err)
		})
	}
}

func boxOfSize(t *testing.T, size int) []byte { return tarOf(t, v1Box(rawDisk(size))...) }

func TestACatalogOfBoxesIsSievedByVersionProviderAndArchitecture(t *testing.T) {
	t.Parallel()
	web := serve(t, map[string][]byte{"/b/1": boxOfSize(t, 1001), "/b/2": boxOfSize(t, 1002), "/b/3": boxOfSize(t, 1003)})
	web.set("/b/c.json", fmt.Appendf(nil, `{"versions": [
		{"version": "4.9", "providers": [{"name": "libvirt", "url": "1", "checksum": %q, "checksum_type": "sha256"}]},
		{"version": "4.10", "providers": [{"name": "libvirt", "url": "1", "architecture": "unknown"}, {"name": "libvirt", "url": "%s/b/2", "architecture": "amd64", "checksum": "%x", "checksum_type": "md5"}]},
		{"version": "5.0", "providers": [{"name": "libvirt", "url": "/b/3", "checksum": null, "checksum_type": "none"}]},
		{"version": "6", "providers": [{"name": "parallels", "url": "1"}]},
		{"version": "5.5", "providers": [{"name": "virtualbox", "url": "2"}]},
		{"version": "7", "providers": [{"name": "libvirt", "url": "1", "architecture": "arm64"}]},
		{"version": "8", "status": "revoked", "providers": [{"name": "libvirt", "url": "1"}]},
		{"version": "1", "providers": [{"name": "libvirt", "url": "file:///a.box"}]},
		{"version": "2", "providers": [{"name": "libvirt", "url": "1", "checksum": "abc", "checksum_type": "sha1"}]},
		{"version": "3", "providers": [{"name": "libvirt", "url": "1", "checksum": "%x", "checksum_type": "md5"}]}]}`,
		hashOf(boxOfSize(t, 1001)), web.URL, md5.Sum(boxOfSize(t, 1002)), md5.Sum(nil)))
	catalog := web.URL + "/b/c.json"
	for constraint, size := range map[string]int{"": 1003, "@~> 4.3": 1002, "@4.9": 1001, "@5.5": 1002} {
		wantDisk(t, mustAsk(t, newTestStore(t), catalog+constraint, nil), rawDisk(size))
	}
	image, err := pinned(t, newTestStore(t), catalog, hashOf(boxOfSize(t, 1001)))
	if err != nil || image.Version != "4.9" {
		t.Errorf("the pin gives %+v, %v", image, err)
	}
	for constraint, want := range map[string]string{
		"@6": `only for "parallels"`, "@7": `only for "arm64"`, "@8": `the newest are "7", "6"`,
		"@1": "does not follow", "@2": "malformed", "@3": "its publisher lists md5:",
	} {
		s := newTestStore(t)
		wantError(t, ask(t, s, catalog+constraint, nil), want)
		wantNothingStored(t, s)
	}
}

func TestABoxOfUnknownArchitectureIsTakenOnlyAsTheDefaultAndOnAMD64(t *testing.T) {
	const catalog = `{"versions": [{"version": "1", "providers": [{"name": "libvirt", "url": "a", "architecture": "unknown", "default_architecture": %t}]}]}`
	for _, c := range []struct {
		isDefault  bool
		arch, want string
	}{{true, AMD64, ""}, {true, ARM64, `only for "amd64"`}, {false, AMD64, `only for "unknown"`}} {
		variants, err := parseCatalog(fmt.Appendf(nil, catalog, c.isDefault))
		check(t, err)
		if _, err = (Request{Arch: c.arch}).choose(variants); c.want == "" {
			check(t, err)
		} else {
			wantError(t, err, c.want)
		}
	}
}

func TestACatalogOnDiskMayNameFilesBesideIt(t *testing.T) {
	t.Parallel()
	s, dir, box := newTestStore(t), t.TempDir(), boxOfSize(t, 512)
	put(t, filepath.Join(dir, "my box.box"), box)
	catalog := put(t, filepath.Join(dir, "c.json"), fmt.Appendf(nil, `{"versions": [
		{"version": "1", "providers": [{"name": "libvirt", "url": "my box.box", "checksum": "%x", "checksum_type": "md5"}]},
		{"version": "2", "providers": [{"name": "libvirt", "url": "file://%s/my%%20box.box", "checksum": "%x", "checksum_type": "md5"}]}]}`, md5.Sum(box), dir, md5.Sum(nil)))
	wantDisk(t, mustAsk(t, s, catalog+"@1", nil), rawDisk(512))
	wantError(t, ask(t, s, catalog, nil), "checksum is wrong")
}

func TestABoxComesFromVagrantHomeAndThenFromTheServer(t *testing.T) {
	t.Parallel()
	s, home := newTestStore(t), t.TempDir()
	for dir, size := range map[string]int{
		"debian-VAGRANTSLASH-bookworm64/1.9/libvirt": 519, "debian-VAGRANTSLASH-bookworm64/1.10/amd64/libvirt": 520, "mine/0/libvirt": 521,
		"debian-VAGRANTSLASH-bookworm64/1.11/arm64/libvirt": 600, "debian-VAGRANTSLASH-bookworm64/2/parallels": 600, "debian-VAGRANTSLASH-bookworm64/1.12/virtualbox": 600, "mac/0/parallels": 600,
	} {
		put(t, filepath.Join(home, "boxes", dir, "box.img"), rawDisk(size))
		put(t, filepath.Join(home, "boxes", dir, "metadata.json"), []byte(v1Metadata))
	}
	catalog := []byte(`{"versions": [{"version": "2", "providers": [{"name": "libvirt", "url": "/2.box"}]}]}`)
	web := serve(t, map[string][]byte{"/api/v2/vagrant/debian/bookworm64": catalog, "/plain/server": catalog, "/2.box": boxOfSize(t, 522)})
	env := map[string]string{"VAGRANT_HOME": home, "VAGRANT_SERVER_URL": web.URL, "VAGRANT_CLOUD_TOKEN": "t"}
	for name, size := range map[string]int{"debian/bookworm64": 520, "debian/bookworm64@< 1.10": 519, "mine": 521} {
		wantDisk(t, mustAsk(t, s, name, env), rawDisk(size))
	}
	wantError(t, ask(t, s, "mac", env), `only for "parallels"`)
	wantError(t, ask(t, s, "debian/9", env), "image list --catalog")
	web.wantRanges(t)

	for _, name := range []string{"debian/bookworm64@2", "debian/bookworm64@>= 2", "plain/server"} {
		wantDisk(t, mustAsk(t, s, name, env), rawDisk(522))
	}
	// A catalog and its box; nothing; two tries for the catalog of a box that is stored.
	if got := web.seen("Authorization"); !slices.Equal(got, slices.Repeat([]string{"Bearer t"}, 4)) {
		t.Errorf("the server saw %q", got)
	}
	wantError(t, ask(t, s, "no/such", env), web.URL+" has no such box")
}

func TestAPinChoosesAmongTheVersionsInVagrantHome(t *testing.T) {
	t.Parallel()
	s, home, web := newTestStore(t), t.TempDir(), serve(t, nil)
	for version, size := range map[string]int{"1.0": 513, "2.0": 514} {
		dir := filepath.Join(home, "boxes/my-VAGRANTSLASH-box", version, "libvirt")
		put(t, filepath.Join(dir, "box.img"), rawDisk(size))
		put(t, filepath.Join(dir, "metadata.json"), []byte(v1Metadata))
	}
	r := request(t, "my/box", map[string]string{"VAGRANT_HOME": home, "VAGRANT_SERVER_URL": web.URL})
	r.Pin, _ = ref.ParseChecksum(hashOf(rawDisk(513)))
	image, err := s.Resolve(t.Context(), r)
	check(t, err)
	wantDisk(t, image, rawDisk(513))
	web.wantRanges(t)

	r.Pin, _ = ref.ParseChecksum(hashOf(nil))
	_, err = s.Resolve(t.Context(), r)
	wantError(t, err, "2.0/libvirt", "the file has sha256:"+hashOf(rawDisk(514)), web.URL+" has no such box")
}

func FuzzCatalog(f *testing.F) {
	f.Add([]byte(`{"versions": [{"version": "1.2", "providers": [{"name": "libvirt", "url": "a", "architecture": "amd64"}]}]}`), "~> 1")
	f.Fuzz(func(t *testing.T, data []byte, constraint string) {
		r := Request{Arch: AMD64}
		r.Ref.Constraint, _ = ref.ParseConstraint(constraint)
		variants, _ := parseCatalog(data)
		if v, err := r.choose(variants); err == nil {
			if version, err := ref.ParseVersion(v.version); err != nil || !r.Ref.Constraint.Allows(version) || v.provider != "libvirt" || v.arch != AMD64 && v.arch != "" {
				t.Errorf("chose %+v", v)
			}
		}
	})
}

func FuzzChecksumFile(f *testing.F) {
	f.Add("SHA256 (a.img) = "+hashOf(nil)+"\n"+sha512Of(nil)+" *./b.img\n", "b.img")
	f.Fuzz(func(t *testing.T, list, file string) {
		sum, found := findChecksum(list, file)
		if again, _ := ref.ParseChecksum(sum.String()); again != sum || found != (sum.Hex != "") || !strings.Contains(strings.ToLower(list), sum.Hex) {
			t.Errorf("found %v", sum)
		}
	})
}
