// Package ref reads the ways of naming an image: names, paths and URLs, version
// constraints and checksums. It touches no file and no network, so that a
// machinefile can be checked without the image store.
package ref

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"mctl/pkg/oci"
)

// Kind says where an image is to be looked for.
type Kind int

// The kinds of reference.
const (
	Path Kind = iota
	// Name is a name in the store or the catalog, or a box's.
	Name
	URL
	// Incus is one of Incus's own images: incus:ALIAS, or incus:REMOTE:ALIAS.
	Incus
	// OCI is an image in a registry.
	OCI
)

// IncusPrefix begins the name of one of Incus's own images.
const IncusPrefix = "incus:"

// IsNative reports whether text names an image in the engine's own store, not in mctl's.
func IsNative(text string) bool { return strings.HasPrefix(text, IncusPrefix) }

// A Ref is an image as the user names it.
type Ref struct {
	Kind Kind
	// Target is the name, path or URL. A URL may hold secrets: show Label instead.
	Target     string
	Constraint Constraint
}

// Parse reads TARGET or TARGET@CONSTRAINT. What could be a name is taken for
// one; the caller may prefer a file that is called so.
func Parse(text string) (Ref, error) {
	if IsNative(text) {
		if !regexp.MustCompile(`^incus:([^\s:/]+:)?[^\s:/][^\s:]*$`).MatchString(text) {
			return Ref{}, errors.New("an image of Incus is written incus:ALIAS or incus:REMOTE:ALIAS")
		}
		return Ref{Kind: Incus, Target: text}, nil
	}
	if strings.HasPrefix(text, oci.Scheme) {
		_, err := oci.Parse(text, "")
		return Ref{Kind: OCI, Target: text}, err
	}
	target, constraint := cutConstraint(text)
	r := Ref{Target: target}
	if len(target) < len(text) {
		var err error
		if r.Constraint, err = ParseConstraint(constraint); err != nil {
			return Ref{}, err
		}
	}
	if IsName(target) {
		r.Kind = Name
	}
	if !strings.Contains(target, "://") {
		return r, nil
	}
	// The errors do not repeat the text, which may hold a password.
	address, err := url.Parse(target)
	switch {
	case err != nil:
		return Ref{}, errors.New("the URL is malformed: write characters such as % and # as %25 and %23")
	case address.Scheme == "file":
		r.Target = strings.TrimPrefix(address.Host, "localhost") + address.Path
	case address.Scheme != "http" && address.Scheme != "https":
		return Ref{}, fmt.Errorf("mctl cannot fetch %s:// URLs: use http, https, oci or a path", address.Scheme)
	case address.Hostname() == "":
		return Ref{}, errors.New("the URL names no host")
	default:
		r.Kind = URL
	}
	return r, nil
}

// cutConstraint leaves alone an @ that belongs to a file's name, or to a URL's
// user or query.
func cutConstraint(text string) (target, constraint string) {
	at := strings.LastIndex(text, "@")
	if at <= 0 || strings.Contains(text[at:], "/") || hasFileSuffix(text) {
		return text, ""
	}
	target, constraint = text[:at], text[at+1:]
	_, afterScheme, isURL := strings.Cut(target, "://")
	_, malformed := ParseConstraint(constraint)
	hasOperator := strings.IndexAny(strings.TrimSpace(constraint), "<>=~!") == 0
	canHaveOne := strings.Contains(afterScheme, "/") || !isURL && strings.HasSuffix(target, ".json")
	if hasOperator || IsName(target) || canHaveOne && malformed == nil {
		return target, constraint
	}
	return text, ""
}

// IsName reports whether text can name an image: NAME or ORG/NAME, without an
// ending that images' files have.
func IsName(text string) bool {
	return len(text) <= 200 && !hasFileSuffix(text) && regexp.MustCompile(`^\w[\w.+-]*(/\w[\w.+-]*)?$`).MatchString(text)
}

func hasFileSuffix(text string) bool {
	return slices.Contains(strings.Fields(".qcow .qcow2 .img .raw .box .iso .vmdk .vdi .ova .tar .tgz .zip .gz .xz .zst .bz2 .json"), strings.ToLower(path.Ext(text)))
}

// Stem returns a file's name without the endings that say its format.
func Stem(file string) string {
	for file = path.Base(file); hasFileSuffix(file); {
		file = strings.TrimSuffix(file, path.Ext(file))
	}
	return file
}

// Text returns what Parse reads as r, secrets included.
func (r Ref) Text() string { return r.after(r.Target) }

// String returns r as it may be shown and recorded.
func (r Ref) String() string { return r.after(r.Label()) }

func (r Ref) after(target string) string {
	if len(r.Constraint) == 0 {
		return target
	}
	return target + "@" + r.Constraint.String()
}

// Label returns the target as it may be shown and recorded.
func (r Ref) Label() string {
	if address, err := url.Parse(r.Target); r.Kind == URL && err == nil {
		return Redact(address)
	}
	return r.Target
}

// Redact returns a URL without its user and password. Its query may be a token,
// and may be all that tells it from another, so a digest stands in for it.
func Redact(address *url.URL) string {
	shown := url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path, RawPath: address.RawPath}
	if address.RawQuery != "" {
		sum := sha256.Sum256([]byte(address.RawQuery))
		shown.RawQuery = fmt.Sprintf("query-%x", sum[:6])
	}
	return shown.String()
}

// The algorithms that the store keeps a digest by, and so can pin an image.
const (
	SHA256 = "sha256"
	SHA512 = "sha512"
)

// A Checksum is a file's digest. The zero value asks for none.
type Checksum struct{ Algorithm, Hex string }

func (c Checksum) String() string { return c.Algorithm + ":" + c.Hex }

// ParseChecksum reads ALGORITHM:HEX, or bare digits, whose length tells the
// algorithm. It also takes the weaker ones that catalogs of boxes use.
func ParseChecksum(text string) (Checksum, bool) {
	named, digits, found := strings.Cut(strings.ToLower(strings.TrimSpace(text)), ":")
	if !found {
		named, digits = "", named
	}
	algorithm := map[int]string{32: "md5", 40: "sha1", 64: SHA256, 96: "sha384", 128: SHA512}[len(digits)]
	if _, err := hex.DecodeString(digits); err != nil || algorithm == "" || named != "" && named != algorithm {
		return Checksum{}, false
	}
	return Checksum{algorithm, digits}, true
}

// ParsePin reads the checksum that a user pins an image to.
func ParsePin(text string) (Checksum, error) {
	if c, _ := ParseChecksum(text); c.Algorithm == SHA256 || c.Algorithm == SHA512 {
		return c, nil
	}
	return Checksum{}, fmt.Errorf("%.40q is not a checksum: write sha256: and 64 hexadecimal digits, or sha512: and 128", text)
}
