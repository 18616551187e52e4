package image

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"mctl/pkg/image/ref"
)

// defaultBoxServer is HashiCorp's registry, which closes at the end of 2026.
const defaultBoxServer = "https://vagrantcloud.com"

// retired explains a failure of the default server. It gives the cause only in brief, because
// the usual advice, such as to check the address or to set a token, would mislead.
func retired(box string, cause error) error {
	answer := "gave no usable answer"
	if status, refused := errors.AsType[refusal](cause); refused {
		answer = fmt.Sprintf("answered %d %s", int(status), http.StatusText(int(status)))
	}
	instead := "Use an image from `mctl image list --catalog`"
	if nearest, found := Nearest(box); found {
		instead = fmt.Sprintf("The nearest image of the catalog is %s. Use that", nearest.Name)
	}
	return fmt.Errorf("HashiCorp's box registry has been retired as of 2026-12-31, and %s %s.\n  %s, or set VAGRANT_SERVER_URL to a server that has the box.",
		defaultBoxServer, answer, instead)
}

// boxFamilies tells a system by a box's name. A name is matched in this order, and
// may spell the version as a code name.
var boxFamilies = []struct {
	system, names string
	codeNames     map[string]string
}{
	{"ubuntu", "ubuntu", map[string]string{
		"trusty": "14.04", "xenial": "16.04", "bionic": "18.04", "focal": "20.04", "jammy": "22.04", "noble": "24.04", "resolute": "26.04",
	}},
	{"debian", "debian", map[string]string{"jessie": "8", "stretch": "9", "buster": "10", "bullseye": "11", "bookworm": "12", "trixie": "13"}},
	{"rocky", "rocky", nil},
	{"alma", "alma|rhel|oracle", nil},
	{"centos-stream", "centos", nil},
	{"fedora", "fedora", nil},
	{"alpine", "alpine", nil},
	{"opensuse", "suse", nil},
	{"arch", `\barch(linux|\b)`, nil},
}

// Nearest returns the catalog's image of the same system as a well-known box: of the same
// version if there is one, or else of the next newer, or else the newest.
func Nearest(box string) (nearest Release, found bool) {
	box = strings.ToLower(box)
	for _, family := range boxFamilies {
		if !regexp.MustCompile(family.names).MatchString(box) {
			continue
		}
		wanted, _ := ref.ParseVersion(boxVersion(box, family.system, family.codeNames))
		for _, r := range Catalog() {
			name, ofSystem := strings.CutPrefix(r.Name, family.system+"/")
			version, _ := ref.ParseVersion(name)
			if ofSystem && strings.Contains(box, name) && version == nil { // such as tumbleweed
				return r, true
			}
			if ofSystem && (!found || wanted != nil && version != nil && version.Compare(wanted) >= 0) {
				nearest, found = r, true
			}
		}
		break
	}
	return nearest, found
}

// boxVersion returns the version in a box's name, as the catalog would write it.
func boxVersion(box, system string, codeNames map[string]string) string {
	for codeName, version := range codeNames {
		if strings.Contains(box, codeName) {
			return version
		}
	}
	digits := regexp.MustCompile(`\d+(\.\d+)?`).FindString(box)
	switch major, _, dotted := strings.Cut(digits, "."); {
	case system == "ubuntu" && len(digits) == 4 && !dotted: // 2204
		return digits[:2] + "." + digits[2:]
	case system == "alpine" && len(digits) > 1 && !dotted: // 319
		return digits[:1] + "." + digits[1:]
	case system == "ubuntu" || system == "alpine":
		return digits
	default:
		return major
	}
}
