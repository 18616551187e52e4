package image

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"mctl/pkg/engine"
	"mctl/pkg/engine/enginetest"
	"mctl/pkg/event"
)

// A pool is an inventory whose engine has the copies that a test gives it.
type pool struct {
	Inventory
	t      *testing.T
	copies []engine.ImageCopy
}

func newPool(t *testing.T) *pool {
	p := &pool{t: t}
	p.Inventory = Inventory{Store: newTestStore(t), Engines: []engine.Engine{enginetest.NewMemory(t)}, Dir: t.TempDir()}
	p.Copies = func(context.Context, engine.Engine) ([]engine.ImageCopy, error) { return slices.Clone(p.copies), nil }
	return p
}

func (p *pool) upload(digest string, usedBy ...string) {
	remove := func(context.Context) error {
		p.copies = slices.DeleteFunc(p.copies, func(c engine.ImageCopy) bool { return c.Name == digest })
		return nil
	}
	p.copies = append(p.copies, engine.ImageCopy{Digest: engine.ShortDigest(digest), Name: digest, Size: 1, UsedBy: usedBy, Remove: remove})
}

// use does what an up does with a file of the user's, and returns its path.
func (p *pool) use(name string, usedBy ...string) string {
	path := put(p.t, filepath.Join(p.Dir, name), patched(rawDisk(4096), 0, name))
	found := resolve(p.t, p.Store, path)
	found.Release()
	p.upload(found.Digest, usedBy...)
	return path
}

func (p *pool) add(name string) Added {
	put(p.t, filepath.Join(p.Dir, "source.img"), rawDisk(4096))
	added, err := p.Store.AddSource(p.t.Context(), AddOptions{Name: name, Source: "source.img", Dir: p.Dir, Getenv: func(string) string { return "" }, Emit: event.Discard})
	check(p.t, err)
	return added
}

func (p *pool) removed(removals []Removal, err error) string {
	p.t.Helper()
	check(p.t, err)
	var all []string
	for _, r := range removals {
		all = append(all, r.What())
	}
	return strings.Join(all, ", ")
}

func (p *pool) want(got, want string) {
	p.t.Helper()
	if got != want {
		p.t.Errorf("it removed %q, want %q", got, want)
	}
}

func TestRemovingAnImageThatIsNamedByItsPathSaysThatOnlyCopiesWent(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	path := p.use("golden.img")
	p.use("busy.img", "web")
	p.want(p.removed(p.Prune(t.Context(), false, false)), "mctl's copies of "+path)
	p.use("golden.img")
	p.want(p.removed(p.Remove(t.Context(), []string{path})), "mctl's copies of "+path)
	_, err := os.Stat(path)
	check(t, err)
	_, err = p.Remove(t.Context(), []string{"busy.img"})
	wantError(t, err, "in use by web")
	if len(p.copies) != 1 {
		t.Errorf("the pool has %v", p.copies)
	}
}

func TestPruneLeavesAnAddedImageInTheStoreUnlessItIsToTakeAll(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	p.upload(p.add("golden").Digest)
	p.want(p.removed(p.Prune(t.Context(), true, true)), "golden")
	p.want(p.removed(p.Prune(t.Context(), false, false)), "mctl's copies of golden")
	p.want(p.removed(p.Prune(t.Context(), true, false)), "golden")
	if left, err := p.List(t.Context()); len(left) > 0 || err != nil {
		t.Errorf("left: %v, %v", left, err)
	}
}

func TestRemovingOneOfAnImagesNamesLeavesTheOther(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	p.add("one")
	p.add("two")
	p.want(p.removed(p.Remove(t.Context(), []string{"one"})), "one")
	if left, err := p.List(t.Context()); len(left) != 1 || left[0].String() != "two" {
		t.Errorf("left: %v, %v", left, err)
	}
	_, err := p.Remove(t.Context(), []string{"one"})
	wantError(t, err, "there is no image one")
}
