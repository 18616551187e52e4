package share

import (
	"context"
	"slices"
	"strings"

	"mctl/pkg/copy"
)

// A Guard says which names of the lab's folder a guest could change, if that folder were shared.
type Guard struct{ guard guard }

// Guard returns that of the lab's folder.
func (l Lab) Guard(ctx context.Context) Guard {
	dir := l.File.Dir
	return Guard{newGuard(dir, dir, slices.Concat(l.Named().paths(dir), gitFiles(ctx, dir, l.Environ)))}
}

// Allows reports whether a file or a folder may be given that clean, local name, or be removed there.
func (g Guard) Allows(name string, isFolder bool) bool {
	k := kindFile
	if isFolder {
		k = kindFolder
	}
	return !g.guard.covers(name, k) && !slices.ContainsFunc(strings.Split(name, "/"), copy.IsOwn)
}

// AllowsLink is Allows for a link to that target.
func (g Guard) AllowsLink(name, target string) bool {
	return g.Allows(name, false) && staysInside(name, target)
}
