package prune

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/event"
)

const ours, theirs = `{"format": 1, "id": "ours"}`, `{"format": 1, "id": "theirs"}`

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A host has a lab that was made in home/work/shop.
type host struct {
	*testing.T
	Pruner
	root  string
	label engine.Label
	limit time.Duration
}

const shop = "home/work/shop"

func newHost(t *testing.T, instance string) *host {
	h := &host{T: t, root: t.TempDir(), limit: time.Hour}
	h.Pruner = Pruner{List: ListIn(t.TempDir()), Home: h.path("home"), Emit: event.Discard}
	h.write(shop+"/staging.yaml", "")
	h.write(filepath.Join(shop, ".mctl", map[bool]string{true: "instances"}[instance != ""], instance, "lab.json"), ours)
	h.label = PlaceOf(h.path(shop))
	h.label.ID, h.label.Instance = "ours", instance
	return h
}

func (h *host) path(name string) string { return filepath.Join(h.root, name) }
func (h *host) remove(name string)      { check(h.T, os.RemoveAll(h.path(name))) }

func (h *host) write(name, text string) {
	check(h.T, errors.Join(os.MkdirAll(filepath.Dir(h.path(name)), 0o700), os.WriteFile(h.path(name), []byte(text), 0o600)))
}

func (h *host) move(from, to string) {
	check(h.T, errors.Join(os.MkdirAll(filepath.Dir(h.path(to)), 0o700), os.Rename(h.path(from), h.path(to))))
}

// use does what a command in that folder does.
func (h *host) use(folder string) {
	label := h.label
	label.Path = h.path(folder)
	check(h.T, h.List.Record(label))
}

// verdict returns "in use", "remove", or why the lab is kept.
func (h *host) verdict() string {
	orphan, is := h.judge(h.Context(), &foundLab{labels: []engine.Label{h.label}}, &search{emit: h.Emit, limit: h.limit})
	if !is {
		return "in use"
	}
	return cmp.Or(strings.ReplaceAll(orphan.Kept, h.root+"/", ""), "remove")
}

func (h *host) expect(want string) {
	h.Helper()
	if got := h.verdict(); !strings.HasPrefix(got, want) {
		h.Errorf("the verdict is %q, want %q", got, want)
	}
}

func TestALabGoesOnlyIfNoFolderCanHoldIt(t *testing.T) {
	for name, c := range map[string]struct {
		instance string
		happens  func(*host)
		want     string
	}{
		"intact":                    {"", func(*host) {}, "in use"},
		"deleted":                   {"", func(h *host) { h.remove(shop) }, "remove"},
		"in the trash":              {"", func(h *host) { h.move(shop, "home/.local/share/Trash/files/shop") }, "remove"},
		"emptied, below another":    {"", func(h *host) { h.remove(shop + "/.mctl"); h.move(shop+"/staging.yaml", "home/work/machinefile.yaml") }, "remove"},
		"replaced by a file":        {"", func(h *host) { h.remove(shop); h.write(shop, "") }, "remove"},
		"replaced by another lab":   {"", func(h *host) { h.write(shop+"/.mctl/lab.json", theirs) }, "remove"},
		"with damaged state":        {"", func(h *host) { h.write(shop+"/.mctl/lab.json", `{"form`) }, "in use"},
		"with newer state":          {"", func(h *host) { h.write(shop+"/.mctl/lab.json", `{"format": 99}`) }, "in use"},
		"with only its machinefile": {"", func(h *host) { h.remove(shop + "/.mctl"); h.write(shop+"/machinefile.yaml", "") }, "in use"},
		"with only its named file":  {"", func(h *host) { h.remove(shop + "/.mctl") }, "its folder is still there"},
		"renamed":                   {"", func(h *host) { h.move(shop, shop+"2") }, "it has moved to home/work/shop2"},
		"in a hidden folder":        {"", func(h *host) { h.move(shop, "home/.worktrees/shop") }, "it has moved to home/.worktrees/shop"},
		"behind a link in the home": {"", func(h *host) {
			h.move(shop, "data/work/shop")
			check(h.T, os.Symlink(h.path("data"), h.path("home/data")))
		}, "it has moved to data/work/shop"},
		"moved far, and used there": {"", func(h *host) { h.move(shop, "srv/shop"); h.use("srv/shop") }, "in use"},
		"used far away, and gone":   {"", func(h *host) { h.move(shop, "srv/shop"); h.use("srv/shop"); h.remove("srv/shop") }, "remove"},
		"not mounted":               {"", func(h *host) { h.remove(shop); h.label.Disk = "another" }, "its disk is not mounted"},
		"sought for too long":       {"", func(h *host) { h.remove(shop); h.limit = 0 }, "it may have moved"},
		"of another client":         {"", func(h *host) { h.remove(shop); h.label.Client += "2" }, "in use"},
		"of a client with our name": {"", func(h *host) { h.remove(shop); h.label.User += "@2" }, "in use"},
		"an instance, cleaned":      {"ci", func(h *host) { h.remove(shop + "/.mctl") }, "remove"},
		"an instance, moved down":   {"ci", func(h *host) { h.move(shop+"/.mctl", shop+"/lab/.mctl") }, "it has moved to home/work/shop/lab"},
		"an instance, beside a new clone": {
			"ci", func(h *host) { h.move(shop, shop+".old"); h.write(shop+"/staging.yaml", "") }, "it has moved to home/work/shop.old",
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, listed := range []bool{true, false} { // an earlier release has listed no lab
				h := newHost(t, c.instance)
				if listed {
					h.use(shop)
				}
				c.happens(h)
				h.expect(c.want)
			}
		})
	}
}

func TestNamingAFolderEndsADoubtButSparesALabThatIsFound(t *testing.T) {
	h := newHost(t, "")
	h.label.Disk, h.Folders = "another", []string{h.path(shop)}
	h.move(shop, shop+"2")
	h.expect("it has moved")
	h.remove(shop + "2")
	h.expect("remove")
	h.Folders = []string{h.path("elsewhere")}
	h.expect("in use")
}

func TestTheHomeIsNotSearchedForAnInstanceWhoseFolderIsStillThere(t *testing.T) {
	h := newHost(t, "ci")
	h.use(shop)
	h.remove(shop + "/.mctl")
	var searched []string
	h.Emit = func(e event.Event) { searched = append(searched, e.Message) }
	h.expect("remove")
	if len(searched) != 1 || !strings.HasPrefix(searched[0], "looking in "+h.path(shop)+" ") {
		t.Errorf("it said %q", searched)
	}
}

// The fixture is never edited: it stands for the lists that people already have.
func TestAListOfFormatOneOpensWhole(t *testing.T) {
	got, err := ListIn("../../testdata/lab-list-v1").find("0a1b2c3d4e5f")
	check(t, err)
	if want := (entry{Format: 1, Path: "/home/ada/Réseaux & it's", Mount: "/home", Disk: "1f2e3d4c", Inode: 1048601}); got != want {
		t.Errorf("got %+v", got)
	}
}

func TestALabWhoseEntryCannotBeReadIsKept(t *testing.T) {
	h := newHost(t, "")
	h.use(shop)
	h.remove(shop)
	check(t, os.WriteFile(h.List.file("ours"), []byte(`{"path": {}, "format": 2}`), 0o600))
	h.expect(h.List.file("ours") + " has format 2")
	check(t, os.WriteFile(h.List.file("ours"), []byte(`{"pa`), 0o600))
	h.expect("cannot read where it was last used")
}
