package image

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"mctl/pkg/image/ref"
)

// catalogJSON is Vagrant's list of a box's versions.
type catalogJSON struct {
	Versions []struct {
		Version   string `json:"version"`
		Status    string `json:"status"`
		Providers []struct {
			Name         string `json:"name"`
			URL          string `json:"url"`
			Checksum     string `json:"checksum"`
			ChecksumType string `json:"checksum_type"`
			Architecture string `json:"architecture"`
			// Default is missing from a catalog that is older than architectures.
			Default *bool `json:"default_architecture"`
		} `json:"providers"`
	} `json:"versions"`
}

// A variant is one file of a box.
type variant struct {
	version, provider string
	arch              string // empty if the catalog does not say
	location          string
	checksum          string
}

// isCatalogFile reports whether a file is JSON, and small enough to be a catalog.
func isCatalogFile(path string) bool {
	file, now, err := openRegular(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, 512))
	return now.Size <= maxDocument && bytes.HasPrefix(bytes.TrimLeft(head, "\ufeff \t\r\n"), []byte("{")) && !bytes.Contains(head, []byte{0})
}

func parseCatalog(data []byte) ([]variant, error) {
	var catalog catalogJSON
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &catalog); err != nil {
		if isWebPage(data) {
			return nil, errWebPage
		}
		return nil, fmt.Errorf("it is not a catalog of boxes (%w): check the address, or fix the JSON", err)
	}
	var variants []variant
	for _, v := range catalog.Versions {
		if v.Status == "revoked" || v.Status == "unreleased" {
			continue
		}
		for _, p := range v.Providers {
			one := variant{version: v.Version, provider: p.Name, arch: p.Architecture, location: p.URL}
			if p.Architecture == "unknown" && (p.Default == nil || *p.Default) {
				one.arch = ""
			}
			if p.Checksum != "" && !strings.EqualFold(p.ChecksumType, "none") {
				one.checksum = p.ChecksumType + ":" + p.Checksum
			}
			variants = append(variants, one)
		}
	}
	return variants, nil
}

// choose returns the newest variant that suits the request, or the one that it pins. Any for
// libvirt beats those for VirtualBox.
func (r Request) choose(variants []variant) (variant, error) {
	versions := map[string]ref.Version{}
	for _, v := range variants {
		if _, seen := versions[v.version]; !seen {
			versions[v.version], _ = ref.ParseVersion(v.version)
		}
	}
	variants = slices.DeleteFunc(slices.Clone(variants), func(v variant) bool { return versions[v.version] == nil })
	if len(variants) == 0 {
		return variant{}, errors.New("it lists no version of a box: name a box, a disk, or a catalog that has `versions`")
	}
	// Newest first. Within a version, variants that name their architecture come first.
	slices.SortStableFunc(variants, func(a, b variant) int {
		return cmp.Or(versions[b.version].Compare(versions[a.version]), cmp.Compare(b.arch, a.arch))
	})
	for _, filter := range []struct {
		accepts func(variant) bool
		// If no variant is accepted, message is the error. It lists the rejected variants by label.
		label   func(variant) string
		message string
	}{{
		accepts: func(v variant) bool { return r.Ref.Constraint.Allows(versions[v.version]) },
		label:   func(v variant) string { return v.version },
		message: "none of its versions meets the constraint; the newest are %s",
	}, {
		accepts: func(v variant) bool { return v.provider == libvirt || v.provider == virtualBox },
		label:   func(v variant) string { return v.provider },
		message: "it is a box only for %s: use a box that has a libvirt or VirtualBox variant, or a cloud image from `mctl image list --catalog`",
	}, {
		// A box that names no architecture dates from when nearly all were for amd64.
		accepts: func(v variant) bool { return cmp.Or(v.arch, AMD64) == r.Arch },
		label:   func(v variant) string { return cmp.Or(v.arch, AMD64) },
		message: "it is a box only for %s: use a box for " + r.Arch,
	}} {
		var labels []string
		variants = slices.DeleteFunc(variants, func(v variant) bool {
			if label := fmt.Sprintf("%.40q", filter.label(v)); len(labels) < 5 && !slices.Contains(labels, label) {
				labels = append(labels, label)
			}
			return !filter.accepts(v)
		})
		if len(variants) == 0 {
			return variant{}, fmt.Errorf(filter.message, strings.Join(labels, ", "))
		}
	}
	chosen := slices.IndexFunc(variants, func(v variant) bool { return v.checksum != "" && strings.EqualFold(v.checksum, r.Pin.String()) })
	if chosen < 0 {
		chosen = slices.IndexFunc(variants, func(v variant) bool { return v.provider == libvirt })
	}
	return variants[max(chosen, 0)], nil
}

// resolveCatalog returns the box that a catalog, found at from, has for the request.
func (j job) resolveCatalog(ctx context.Context, data []byte, from address) (Image, error) {
	variants, err := parseCatalog(data)
	if err != nil {
		return Image{}, err
	}
	v, err := j.choose(variants)
	if err != nil {
		return Image{}, err
	}
	published, ok := ref.ParseChecksum(v.checksum)
	if !ok && v.checksum != "" {
		return Image{}, fmt.Errorf("the catalog gives version %s the checksum %.40q, which is malformed: tell its publisher, or give the box's URL", v.version, v.checksum)
	}
	link, err := url.Parse(v.location)
	if err != nil || v.location == "" {
		return Image{}, fmt.Errorf("the catalog gives version %s no usable URL: tell its publisher, or ask for another version", v.version)
	}
	switch box := from.follow(link); {
	case box.Scheme == "http" || box.Scheme == "https":
		return j.fetchListed(ctx, remoteImage{box, v.version, published})
	case box.Scheme == "file" && from.Scheme == "file":
		return j.resolveListedFile(ctx, box, v.version, published)
	default:
		return Image{}, fmt.Errorf("the catalog gives version %s a %s: URL, which mctl does not follow from there: name the box itself", v.version, box.Scheme)
	}
}

func (j job) resolveListedFile(ctx context.Context, box address, version string, published ref.Checksum) (Image, error) {
	path := strings.TrimPrefix(box.Host, "localhost") + box.Path
	j.published = published
	image, err := j.resolveFile(ctx, path)
	if err != nil {
		return Image{}, fmt.Errorf("%s: %w", path, err)
	}
	image.Version, image.origin = version, path
	return image, nil
}

// resolveHostedBox asks VAGRANT_SERVER_URL for ORG/NAME.
func (j job) resolveHostedBox(ctx context.Context) (Image, error) {
	named := j.Getenv("VAGRANT_SERVER_URL")
	server, err := parseAddress(cmp.Or(named, defaultBoxServer))
	if err != nil {
		return Image{}, fmt.Errorf("VAGRANT_SERVER_URL: %w", err)
	}
	if token := j.Getenv("VAGRANT_CLOUD_TOKEN"); token != "" && server.authorization == "" {
		server.authorization = "Bearer " + token
	}
	// A plain web server serves only the second URL, and may answer the first with anything.
	var data []byte
	var from address
	for _, from = range []address{server.join("api/v2/vagrant", j.Ref.Target), server.join(j.Ref.Target)} {
		data, err = j.read(ctx, from)
		_, denied := errors.AsType[statusError](err)
		_, down := errors.AsType[temporaryError](err)
		if down || !denied && (err != nil || json.Valid(data)) {
			break
		}
	}
	if named == "" && ctx.Err() == nil {
		return j.resolveFromDefaultServer(ctx, data, from, err)
	}
	if errors.Is(err, statusError(http.StatusNotFound)) || errors.Is(err, statusError(http.StatusGone)) {
		return Image{}, fmt.Errorf("%s %w", server, errNoSuchBox)
	} else if err != nil {
		return Image{}, err
	}
	return j.resolveCatalog(ctx, data, from)
}

// resolveFromDefaultServer takes the result of requesting a box's catalog from the default server, and
// explains failures that are due to that server's retirement.
func (j job) resolveFromDefaultServer(ctx context.Context, catalog []byte, from address, err error) (Image, error) {
	if variants, _ := parseCatalog(catalog); err != nil || len(variants) == 0 {
		return Image{}, retired(j.Ref.Target, err)
	}
	image, err := j.resolveCatalog(ctx, catalog, from)
	// The server may still have the catalog after the files are gone.
	if errors.As(err, new(statusError)) || errors.As(err, new(temporaryError)) || errors.As(err, new(*net.DNSError)) || errors.Is(err, errWebPage) {
		return Image{}, retired(j.Ref.Target, err)
	}
	return image, err
}

// defaultBoxServer is HashiCorp's registry, which closes at the end of 2026.
const defaultBoxServer = "https://vagrantcloud.com"

// retired explains a failure of the default server. It gives the cause only in brief, because
// the usual advice, such as to check the address or to set a token, would mislead.
func retired(box string, cause error) error {
	answer := "gave no usable answer"
	if status, ok := errors.AsType[statusError](cause); ok {
		answer = fmt.Sprintf("answered %d %s", int(status), http.StatusText(int(status)))
	}
	instead := "Use an image from `mctl image list --catalog`"
	if nearest, found := Nearest(box); found {
		instead = fmt.Sprintf("The nearest image of the catalog is %s. Use that", nearest.Name)
	}
	return fmt.Errorf("HashiCorp's box registry has been retired as of 2026-12-31, and %s %s.\n  %s, or set `image` to the URL of the publisher's own catalog or box, or VAGRANT_SERVER_URL to a server that has the box.",
		defaultBoxServer, answer, instead)
}
