// Package oci reads and writes blobs and manifests in a registry, or in a folder of OCI's image layout.
// It checks every digest, and retries what may pass. What the blobs mean is up to its callers.
package oci

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"oras.land/oras-go/v2/registry"
)

// Scheme begins the location of a registry.
const Scheme = "oci://"

// A Location is a repository in a registry, or a folder.
type Location struct {
	// Registry and Repository are empty for a folder, and Folder is for a registry.
	Registry, Repository, Folder string
	// Reference is a tag or a digest, or empty.
	Reference string
}

// Parse reads oci://REGISTRY/REPOSITORY[:TAG][@DIGEST], or the path of a folder, which may begin at dir.
func Parse(text, dir string) (Location, error) {
	rest, isRegistry := strings.CutPrefix(text, Scheme)
	switch host, _, _ := strings.Cut(rest, "/"); {
	case text == "", !isRegistry && strings.Contains(text, "://"):
		return Location{}, errors.New("a location is oci://REGISTRY/REPOSITORY[:TAG], or the path of a folder")
	case !isRegistry && filepath.IsAbs(text):
		return Location{Folder: filepath.Clean(text)}, nil
	case !isRegistry:
		return Location{Folder: filepath.Join(dir, text)}, nil
	case strings.Contains(host, "@"): // the error must not repeat the password
		return Location{}, errors.New("a location holds no login: use `docker login`")
	}
	r, err := registry.ParseReference(rest)
	if err != nil {
		return Location{}, fmt.Errorf("%w: write oci://REGISTRY/REPOSITORY[:TAG], with the repository in lower case", err)
	}
	return Location{Registry: r.Registry, Repository: r.Repository, Reference: r.Reference}, nil
}

// IsPinned reports whether the reference is a digest.
func (l Location) IsPinned() bool { return strings.Contains(l.Reference, ":") }

// Name returns the location without its reference.
func (l Location) Name() string {
	if l.Folder != "" {
		return l.Folder
	}
	return Scheme + l.Registry + "/" + l.Repository
}

// String returns what Parse reads as the location.
func (l Location) String() string {
	switch {
	case l.Reference == "":
		return l.Name()
	case l.IsPinned():
		return l.Name() + "@" + l.Reference
	}
	return l.Name() + ":" + l.Reference
}

// Tag returns the reference, or the one that stands for none.
func (l Location) Tag() string {
	if l.Reference == "" {
		return "latest"
	}
	return l.Reference
}

// CheckWritable fails if nothing can be stored under the location's reference.
func (l Location) CheckWritable() error {
	if l.IsPinned() {
		return fmt.Errorf("%s names a digest, and mctl can write only to a tag", l)
	}
	return nil
}
