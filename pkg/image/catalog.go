package image

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"mctl/pkg/image/ref"
)

// A Release is an official cloud image, in the built-in catalog.
type Release struct {
	Name string
	// Python says that it comes with Python 3.N or, from 3.12 on, perhaps a later one.
	Python int
	// NeedsAVX2 says that its amd64 image is built for x86-64-v3.
	NeedsAVX2 bool
	// In these, {arch} stands for the architecture as the publisher spells it.
	// The checksum file lies in the same folder, and {file} is the image's name.
	folder, file, checksums string
	// listed says that file is a pattern, because the name changes with each
	// build. The newest match in the folder's listing is taken.
	listed bool
	// archName returns nothing for an architecture that the publisher has no image for.
	archName func(arch string) string
}

// Default is the image for a user who names none.
const Default = "debian/13"

// Catalog returns the built-in catalog.
func Catalog() []Release {
	debianArch := func(arch string) string { return arch }
	kernelArch := func(arch string) string { return map[string]string{AMD64: "x86_64", ARM64: "aarch64"}[arch] }
	debian := func(version, codename string) Release {
		return Release{
			Name: "debian/" + version, archName: debianArch, folder: "cloud.debian.org/images/cloud/" + codename + "/latest/",
			file: "debian-" + version + "-genericcloud-{arch}.qcow2", checksums: "SHA512SUMS",
		}
	}
	ubuntu := func(version, codename string) Release {
		return Release{
			Name: "ubuntu/" + version, archName: debianArch, folder: "cloud-images.ubuntu.com/releases/" + codename + "/release/",
			file: "ubuntu-" + version + "-server-cloudimg-{arch}.img", checksums: "SHA256SUMS",
		}
	}
	fedora := func(version, compose string) Release {
		build := version + "-" + compose
		return Release{
			Name: "fedora/" + version, archName: kernelArch, folder: "dl.fedoraproject.org/pub/fedora/linux/releases/" + version + "/Cloud/{arch}/images/",
			file: "Fedora-Cloud-Base-Generic-" + build + ".{arch}.qcow2", checksums: "Fedora-Cloud-" + build + "-{arch}-CHECKSUM",
		}
	}
	rocky := func(version string) Release {
		return Release{
			Name: "rocky/" + version, archName: kernelArch, folder: "dl.rockylinux.org/pub/rocky/" + version + "/images/{arch}/",
			file: "Rocky-" + version + "-GenericCloud-Base.latest.{arch}.qcow2", checksums: "{file}.CHECKSUM",
		}
	}
	alma := func(version string) Release {
		return Release{
			Name: "alma/" + version, archName: kernelArch, folder: "repo.almalinux.org/almalinux/" + version + "/cloud/{arch}/images/",
			file: "AlmaLinux-" + version + "-GenericCloud-latest.{arch}.qcow2", checksums: "CHECKSUM",
		}
	}
	// Newer builds have dropped the prefix, and then the firmware, from their names.
	alpine := func(version string) Release {
		return Release{
			Name: "alpine/" + version, archName: kernelArch, folder: "dl-cdn.alpinelinux.org/alpine/v" + version + "/releases/cloud/",
			file: `(?:generic_)?alpine-([\d.]+)-{arch}-(?:{firmware}-)?cloudinit-r(\d+)\.qcow2`, listed: true, checksums: "{file}.sha512",
		}
	}
	stream := func(version string) Release {
		return Release{
			Name: "centos-stream/" + version, archName: kernelArch, folder: "cloud.centos.org/centos/" + version + "-stream/{arch}/images/",
			file: "CentOS-Stream-GenericCloud-" + version + "-latest.{arch}.qcow2", checksums: "{file}.SHA256SUM",
		}
	}
	openSUSE := func(version, folder, prefix string) Release {
		return Release{
			Name: "opensuse/" + version, archName: kernelArch, folder: "download.opensuse.org/" + folder + "/appliances/",
			file: prefix + "-Minimal-VM.{arch}-Cloud.qcow2", checksums: "{file}.sha256",
		}
	}
	arch := Release{
		Name: "arch/latest", archName: kernelArch, folder: "geo.mirror.pkgbuild.com/images/latest/",
		file: "Arch-Linux-{arch}-cloudimg.qcow2", checksums: "{file}.SHA256",
	}
	// The newest release of each system comes first.
	return []Release{
		debian("13", "trixie").python(13), debian("12", "bookworm").python(11),
		ubuntu("26.04", "resolute").python(14), ubuntu("24.04", "noble").python(12), ubuntu("22.04", "jammy").python(10),
		fedora("45", "1.4").python(15), fedora("44", "1.7").python(14),
		rocky("10").python(12).avx2(), rocky("9").python(9), rocky("8").python(6),
		alma("10").python(12).avx2(), alma("9").python(9), alma("8").python(6),
		stream("10").python(12).avx2(), stream("9").python(9),
		alpine("3.24").python(12), alpine("3.23").python(12),
		arch.python(13).amd64Only(),
		openSUSE("16.0", "distribution/leap/16.0", "Leap-16.0").python(13),
		openSUSE("tumbleweed", "tumbleweed", "openSUSE-Tumbleweed").python(13).amd64Only(),
	}
}

func (r Release) python(minor int) Release {
	r.Python = minor
	return r
}

func (r Release) avx2() Release {
	r.NeedsAVX2 = true
	return r
}

func (r Release) amd64Only() Release {
	name := r.archName(AMD64)
	r.archName = func(arch string) string { return map[string]string{AMD64: name}[arch] }
	return r
}

// FindRelease returns the catalog's entry of that name.
func FindRelease(name string) (Release, bool) {
	for _, r := range Catalog() {
		if r.Name == name {
			return r, true
		}
	}
	return Release{}, false
}

// isHosted reports whether a name should be looked up on a box server. A release that is missing from
// the built-in catalog, such as debian/9, should not.
func isHosted(name string) bool {
	org, rest, found := strings.Cut(name, "/")
	ours := slices.ContainsFunc(Catalog(), func(r Release) bool { return strings.HasPrefix(r.Name, org+"/") })
	return found && (!ours || strings.Trim(rest, "0123456789.") != "")
}

func (r Release) expand(text, arch string) string {
	firmware := map[string]string{AMD64: "bios", ARM64: "uefi"}[arch]
	return strings.NewReplacer("{arch}", r.archName(arch), "{firmware}", firmware).Replace(text)
}

// Folders returns the URL of the folder that holds the image, for each architecture that has one.
func (r Release) Folders() map[string]string {
	folders := map[string]string{}
	for _, arch := range []string{AMD64, ARM64} {
		if r.archName(arch) != "" {
			folders[arch] = "https://" + r.expand(r.folder, arch)
		}
	}
	return folders
}

// newest returns the file that a folder's listing has for a listed release.
func (r Release) newest(listing, arch string) (file string) {
	var highest ref.Version
	for _, match := range regexp.MustCompile(`["/](`+r.expand(r.file, arch)+`)"`).FindAllStringSubmatch(listing, -1) {
		if build, _ := ref.ParseVersion(strings.Join(match[2:], ".")); build.Compare(highest) > 0 {
			file, highest = match[1], build
		}
	}
	return file
}

func (j job) resolveRelease(ctx context.Context, r Release) (Image, error) {
	if r.archName(j.Arch) == "" {
		return Image{}, fmt.Errorf("the catalog has it only for %s: see `mctl image list --catalog`", AMD64)
	}
	mirror := cmp.Or(strings.TrimRight(j.Getenv("MCTL_IMAGE_MIRROR"), "/"), "https:/")
	folder, err := parseAddress(mirror + "/" + r.expand(r.folder, j.Arch))
	if err != nil {
		return Image{}, fmt.Errorf("MCTL_IMAGE_MIRROR: %w", err)
	}
	const advice = "the publisher may have moved it, so give the image's URL instead"
	file := r.expand(r.file, j.Arch)
	if r.listed {
		listing, err := j.read(ctx, folder)
		if err != nil {
			return Image{}, err
		}
		if file = r.newest(string(listing), j.Arch); file == "" {
			return Image{}, fmt.Errorf("%s lists no image with cloud-init for %s: %s", folder, j.Arch, advice)
		}
	}
	checksums := folder.join(strings.ReplaceAll(r.expand(r.checksums, j.Arch), "{file}", file))
	list, err := j.read(ctx, checksums)
	if err != nil {
		return Image{}, err
	}
	published, ok := findChecksum(string(list), file)
	words := strings.Fields(string(list))
	if !ok && len(words) == 2 && strings.Contains(r.checksums, "{file}") {
		// openSUSE's image is a link, and the file beside it may name the build that it leads to.
		published, ok = ref.ParseChecksum(words[0])
	}
	if !ok && isWebPage(list) {
		return Image{}, fmt.Errorf("%s: %w", checksums, errWebPage)
	} else if !ok {
		return Image{}, fmt.Errorf("%s has no checksum for %s: %s", checksums, file, advice)
	}
	return j.fetchListed(ctx, remoteImage{from: folder.join(file), published: published})
}
