package copy

import (
	"errors"
	"path/filepath"
	"regexp"
	"slices"
)

// guestLocation matches TARGET:PATH. A range has a colon of its own, and only a
// /regex/ has slashes.
var guestLocation = regexp.MustCompile(`(?s)^(/[^/]+/|(?:[^/:\[]|\[[^\]/]*\])+):(.*)$`)

// A Location is one argument of a copy.
type Location struct {
	Target string // empty on the host
	Path   string
}

// ParseLocations checks that a copy leads from the host to guests, or back. Paths
// on the host begin at dir.
func ParseLocations(dir string, args []string) (sources []Location, to Location, err error) {
	if slices.Contains(args, "") {
		return nil, to, errors.New("a path is empty")
	}
	var all []Location
	for _, arg := range args {
		switch parts := guestLocation.FindStringSubmatch(arg); {
		case parts != nil:
			all = append(all, Location{parts[1], parts[2]})
		case filepath.IsAbs(arg):
			all = append(all, Location{Path: arg})
		default: // not cleaned, because a last "/" or "/." has a meaning
			all = append(all, Location{Path: dir + "/" + arg})
		}
	}
	sources, to = all[:len(all)-1], all[len(all)-1]
	if slices.ContainsFunc(sources, func(p Location) bool { return (p.Target == "") == (to.Target == "") }) {
		return nil, to, errors.New("a copy goes from this host to machines, or back: write either all the sources or the destination as TARGET:PATH, and begin a local path that has a colon with ./")
	}
	return sources, to, nil
}
