package saved

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/engine/enginetest"
	"mctl/pkg/event"
	"mctl/pkg/model"
	"mctl/pkg/state"
)

// A bench is an empty store, and a lab of one running machine on the engine in memory.
type bench struct {
	*testing.T
	Store
	engine *enginetest.Memory
	lab    engine.Lab
	dir    state.Dir
	web    state.Machine
}

func newBench(t *testing.T) *bench {
	b := &bench{T: t, Store: Store{root: t.TempDir(), Limit: defaultLimit}, engine: enginetest.NewMemory(t), dir: state.At(t.TempDir())}
	b.lab = b.engine.Lab(engine.Label{ID: "first"})
	b.web.Spec = model.Spec{Name: "web", UUID: "1", Image: model.Image{Digest: strings.Repeat("ab", 32)}}
	var err error
	b.web.Image.Base, err = b.lab.EnsureImage(t.Context(), "web", engine.Image{Digest: b.web.Image.Digest, Open: func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(make([]byte, 512))), nil
	}})
	b.ok(errors.Join(err, b.dir.CreateMachine(b.web), b.lab.Create(t.Context(), engine.Definition{Machine: b.web.Spec}), b.lab.Start(t.Context(), b.web.Spec)))
	return b
}

func (b *bench) ok(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bench) equal(got, want string) {
	b.Helper()
	if got != want {
		b.Errorf("got %q, want %q", got, want)
	}
}

func (b *bench) trySave(step string, lasts time.Duration) (*Lab, error) {
	return b.Save(b.Context(), b.lab, Draft{
		Layers: []Layer{{Step: step, Key: step}}, Expires: time.Now().Add(lasts), Memory: true,
		State: b.dir, Record: state.Lab{Site: state.Site{URI: enginetest.URI}}, Machines: []state.Machine{b.web},
	}, func(engine.Source) error { return b.lab.Pause(b.Context(), b.web.Spec) })
}

func (b *bench) save(step string, lasts time.Duration) Lab {
	b.Helper()
	made, err := b.trySave(step, lasts)
	b.ok(err)
	return b.read(made.ID)
}

// saveOnEngine has the engine save a template without the store's knowledge.
func (b *bench) saveOnEngine(id string) error {
	spec := engine.Definition{Machine: model.Spec{Name: "template", UUID: id, Image: b.web.Image}}
	running, err := b.lab.Capabilities().Cloner.BootTemplate(b.Context(), id, spec)
	b.ok(err)
	defer running.Stop()
	return b.lab.Capabilities().Saver.Save(b.Context(), engine.Source{ID: id, Memory: true}, []model.Spec{spec.Machine})
}

// template returns one that the store has, although no guest has booted for it.
func (b *bench) template() *Template {
	b.Helper()
	t := &Template{Templates: Templates{b.Store, b.engine, b.lab, state.Site{URI: enginetest.URI}, event.Discard}, Shape: engine.Shape{Machine: b.web.Spec}}
	lab := t.newLab()
	made, err := b.add(b.Context(), b.lab, lab, nil, func() (map[string][]byte, error) { return nil, b.saveOnEngine(lab.ID) })
	b.ok(err)
	t.lab = *made
	return t
}

func (b *bench) collect(all bool) string {
	b.Helper()
	pruned, err := b.Collect(b.Context(), b.engine, all)
	b.ok(err)
	var lines []string
	for _, p := range pruned {
		lines = append(lines, strings.TrimSpace(p.Step+": "+p.Reason+" "+strings.Join(p.UsedBy, ",")))
	}
	return strings.Join(lines, "; ")
}

// left counts the saved labs.
func (b *bench) left() string {
	b.Helper()
	folders, err := b.all()
	b.ok(err)
	copies, err := b.engine.ListSaved(b.Context())
	b.ok(err)
	return fmt.Sprint(len(folders), " in the store, ", len(copies), " on the engine")
}

func TestTheExpiredGoFirstAndThenTheLeastRecentlyUsed(t *testing.T) {
	b := newBench(t)
	b.template()
	unused, _, _ := b.save("unused", time.Hour), b.save("used", time.Hour), b.save("old", -time.Hour)
	b.ok(os.Chtimes(b.path(unused.ID, completeFile), time.Time{}, time.Now().Add(-time.Minute)))
	b.Limit = model.MiB
	b.equal(b.collect(false), "old: it has expired; unused: the cache is larger than 1 MiB")
	b.equal(b.collect(true), "used: all were asked for")
	b.equal(b.left(), "1 in the store, 1 on the engine") // the template
}

func TestACheckpointStaysWhileItIsHeldOrAMachineRestsOnIt(t *testing.T) {
	b := newBench(t)
	other, copied := b.engine.Lab(engine.Label{ID: "second"}), b.web.Spec
	copied.UUID = "2"
	held, err := b.Hold(t.Context(), other, b.save("base", time.Hour))
	b.ok(err)
	b.equal(b.collect(true), "base: all were asked for a running mctl")
	b.ok(held.Restore(t.Context(), engine.Definition{Machine: copied}))
	held.Release()

	b.ok(b.Drop(held.ID))
	if _, err := b.Hold(t.Context(), other, held.Lab); !errors.Is(err, ErrGone) {
		t.Errorf("holding one that was dropped: %v", err)
	}
	b.equal(b.collect(false), "base: "+wasDropped+" web")
	b.ok(other.Remove(t.Context(), copied, []string{"root"}))
	b.equal(b.collect(false), "base: "+wasDropped)
	b.equal(b.left(), "0 in the store, 0 on the engine")
}

func TestDamageToDisksOrKeysIsFoundBeforeARestore(t *testing.T) {
	for name, damage := range map[string]func(*bench, Lab){
		"a disk": func(b *bench, _ Lab) { b.engine.DamageCheckpoints("web") },
		"a key":  func(b *bench, lab Lab) { b.ok(os.Remove(b.path(lab.ID, "web"+hostKeyFile))) },
	} {
		b := newBench(t)
		lab := b.save("base", time.Hour)
		damage(b, lab)
		if _, err := b.Hold(t.Context(), b.lab, lab); !errors.Is(err, ErrDamaged) {
			t.Errorf("without %s: %v", name, err)
		}
	}
}

func TestWhatAFailedSaveOrADeletedStoreHasLeftIsCollected(t *testing.T) {
	b := newBench(t)
	b.Limit = model.MiB - 1
	if _, err := b.trySave("large", time.Hour); err == nil || !strings.Contains(err.Error(), "raise MCTL_CACHE_SIZE") {
		t.Errorf("got %v", err)
	}
	b.ok(b.Drop(b.template().lab.ID)) // as if its making had been killed
	b.equal(b.collect(false), "large: it is incomplete or damaged")
	b.equal(b.left(), "0 in the store, 0 on the engine")

	b.Limit = defaultLimit
	b.save("base", time.Hour)
	b.template()
	b.ok(b.saveOnEngine(strings.Repeat("ab", engine.TemplateIDLength/2))) // another store's
	b.ok(os.RemoveAll(b.root))
	b.Tidy(t.Context(), b.engine, event.Discard)
	b.equal(b.left(), "0 in the store, 1 on the engine")
}

func TestADamagedTemplateIsNotFound(t *testing.T) {
	b := newBench(t)
	template := b.template()
	b.equal(fmt.Sprint(template.Find(t.Context())), "true <nil>")
	b.engine.DamageCheckpoints("template")
	b.equal(fmt.Sprint(template.Find(t.Context())), "false <nil>")
	b.collect(false)
	b.equal(b.left(), "0 in the store, 0 on the engine")
}

func TestTemplatesGoAsCopiesOfTheirImageButNotWhileTheyAreHeld(t *testing.T) {
	b := newBench(t)
	held, err := b.Hold(t.Context(), b.lab, b.template().lab)
	b.ok(err)
	b.ok(b.saveOnEngine(strings.Repeat("ab", engine.TemplateIDLength/2))) // an earlier release's, which has no manifest
	copies, err := b.Images(t.Context(), b.engine)
	b.ok(err)
	copies = slices.DeleteFunc(copies, func(c engine.ImageCopy) bool { return c.Template == "" })

	brief, cancel := context.WithTimeout(t.Context(), 3*lockPoll)
	defer cancel()
	own := slices.IndexFunc(copies, func(c engine.ImageCopy) bool { return c.SavedID == held.ID })
	if err := copies[own].Remove(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("removing one that is held: %v", err)
	}
	b.equal(b.left(), "1 in the store, 2 on the engine")
	held.Release()
	for _, c := range copies {
		b.ok(c.Remove(t.Context()))
	}
	b.equal(b.left(), "0 in the store, 0 on the engine")
}
