package image

import (
	"regexp"
	"slices"
	"strings"

	"mctl/pkg/image/ref"
)

// plainPublishers are the organizations whose boxes hold a system as it is installed, and no more.
var plainPublishers = []string{
	"ubuntu", "debian", "bento", "generic", "generic-x64", "generic-a64", "geerlingguy", "cloud-image",
	"almalinux", "rockylinux", "centos", "fedora", "archlinux", "opensuse", "hashicorp",
}

// A boxFamily tells a system of the catalog by a box's name.
type boxFamily struct {
	system, names string
	// codeNames stand for the system and its version.
	codeNames map[string]string
	// related says that the names are those of another system, with which this one is compatible.
	related bool
}

// boxFamilies are tried in this order.
var boxFamilies = []boxFamily{
	{system: "ubuntu", names: "ubuntu", codeNames: map[string]string{
		"precise": "12.04", "trusty": "14.04", "xenial": "16.04", "bionic": "18.04", "cosmic": "18.10", "disco": "19.04", "eoan": "19.10",
		"focal": "20.04", "groovy": "20.10", "hirsute": "21.04", "impish": "21.10", "jammy": "22.04", "kinetic": "22.10", "lunar": "23.04",
		"mantic": "23.10", "noble": "24.04", "oracular": "24.10", "plucky": "25.04", "questing": "25.10", "resolute": "26.04",
	}},
	{system: "debian", names: "debian", codeNames: map[string]string{
		"wheezy": "7", "jessie": "8", "stretch": "9", "buster": "10", "bullseye": "11", "bookworm": "12", "trixie": "13",
	}},
	{system: "rocky", names: "rocky"},
	{system: "alma", names: "alma"},
	{system: "alma", names: "rhel|oracle", related: true},
	{system: "centos-stream", names: "centos"},
	{system: "fedora", names: "fedora"},
	{system: "alpine", names: "alpine"},
	{system: "opensuse", names: "suse"},
	{system: "arch", names: `\barch(linux|\b)`},
}

// A Substitute is the catalog's image that can stand in for a box.
type Substitute struct {
	Release
	// Same says that it is the same version of the same system.
	Same bool
}

// SubstituteFor is like Nearest, but only for a box that is known to hold nothing but its system. The box
// is named as ORG/NAME.
func SubstituteFor(box string) (Substitute, bool) {
	org, name, _ := strings.Cut(strings.ToLower(box), "/")
	if !slices.Contains(plainPublishers, org) || name == "" || strings.Contains(name, "/") || strings.HasSuffix(name, ".box") {
		return Substitute{}, false
	}
	return Nearest(box)
}

// Nearest returns the catalog's image of the system that a box's name tells of: of the same
// version if there is one, or else of the next newer, or else the newest.
func Nearest(box string) (nearest Substitute, found bool) {
	box = regexp.MustCompile(`(x86_)?64\b`).ReplaceAllString(strings.ToLower(box), "") // which is no version
	i := slices.IndexFunc(boxFamilies, func(f boxFamily) bool { return regexp.MustCompile(f.names).MatchString(box) })
	if i < 0 {
		i = slices.IndexFunc(boxFamilies, func(f boxFamily) bool { return f.codeNames[box[strings.LastIndex(box, "/")+1:]] != "" })
	}
	if i < 0 {
		return Substitute{}, false
	}
	family := boxFamilies[i]
	wanted, _ := ref.ParseVersion(family.versionIn(box))
	for _, r := range Catalog() {
		name, ofSystem := strings.CutPrefix(r.Name, family.system+"/")
		version, _ := ref.ParseVersion(name)
		switch {
		case !ofSystem:
		case wanted == nil && r.Python >= 15: // on which the modules of ansible-core 2.19 to 2.21 crash
		case version == nil && (!found || strings.Contains(box, name)): // it has no versions, such as tumbleweed
			return Substitute{r, true}, true
		case !found || wanted != nil && version != nil && version.Compare(wanted) >= 0:
			nearest, found = Substitute{r, !family.related && wanted != nil && version.Compare(wanted) == 0}, true
		}
	}
	return nearest, found
}

// versionIn returns the version in a box's name, as the catalog would write it.
func (f boxFamily) versionIn(box string) string {
	for codeName, version := range f.codeNames {
		if strings.Contains(box, codeName) {
			return version
		}
	}
	digits := regexp.MustCompile(`\d+(\.\d+)?`).FindString(box)
	switch major, _, dotted := strings.Cut(digits, "."); {
	case f.system == "ubuntu" && len(digits) == 4 && !dotted: // 2204
		return digits[:2] + "." + digits[2:]
	case f.system == "alpine" && len(digits) > 1 && !dotted: // 319
		return digits[:1] + "." + digits[1:]
	case f.system == "ubuntu" || f.system == "alpine":
		return digits
	default:
		return major
	}
}
