package saved

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"mctl/pkg/engine"
	"mctl/pkg/evidence"
	"mctl/pkg/model"
	"mctl/pkg/state"
)

// A Draft is a running lab that is to be saved.
type Draft struct {
	// Name, Layers and Expires go into the manifest as they are.
	Name    string
	Layers  []Layer
	Expires time.Time
	Memory  bool
	// Inputs are kept beside the manifest, and so are copies of the files in Outputs, which go by their digests.
	Inputs  []byte
	Outputs map[string]string

	State    state.Dir
	Record   state.Lab
	Machines []state.Machine
	// RestsOn is the saved lab that the machines were restored from, if any.
	RestsOn *Lab
	// PassOver has the ids of saved labs that are of no use to this one, although their key may be the same.
	PassOver []string
	// Temporary keeps the saved lab out of the cache. The caller goes on with Store.Keep.
	Temporary bool
}

// Save makes a checkpoint of a lab, whose machines pause has to hold still. It returns nil if the store
// has one with the same key, or another process is saving one. After an error, Collect removes what there is.
func (s Store) Save(ctx context.Context, e engine.Lab, d Draft, pause func(engine.Source) error) (*Lab, error) {
	secrets, err := evidence.Remembered(d.State)
	if err != nil {
		return nil, err
	}
	lab := Lab{
		Source: engine.Source{ID: s.newID("", engine.CheckpointIDLength), Memory: d.Memory},
		Name:   d.Name, Layers: d.Layers, Expires: d.Expires, Digests: map[string]string{}, Temporary: d.Temporary,
		Site: d.Record.Site, MACSeed: cmp.Or(d.Record.MACSeed, d.Record.ID), Networks: d.Record.Networks, Secrets: secrets,
	}
	for _, m := range d.Machines {
		lab.Machines = append(lab.Machines, state.Machine{Spec: model.Spec{Name: m.Name, UUID: m.Identity(), MAC: m.MAC, IP: m.IP, NICs: m.NICs}})
	}
	if d.RestsOn != nil {
		maps.Copy(lab.Digests, d.RestsOn.Digests)
	}
	return s.add(ctx, e, lab, d.PassOver, func() (map[string][]byte, error) {
		files := map[string][]byte{inputsFile: d.Inputs}
		for _, m := range d.Machines {
			keys, err := d.State.Keys(m.Name)
			if err != nil {
				return nil, err
			}
			files[m.Name+clientKeyFile], files[m.Name+hostKeyFile] = []byte(keys.Client.Private()), []byte(keys.Host.Private())
		}
		for digest, path := range d.Outputs {
			if err := copyFile(path, s.Output(lab.ID, digest)); err != nil {
				return nil, err
			}
		}
		if err := pause(lab.Source); err != nil {
			return nil, err
		}
		return files, e.Capabilities().Saver.Save(ctx, lab.Source, state.Specs(d.Machines))
	})
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

// add is the one way into the store. fill has the engine save the machines, and returns the files that
// go beside the manifest. It is not called, and add returns nil, if the key is taken.
func (s Store) add(ctx context.Context, e engine.Lab, lab Lab, passOver []string, fill func() (map[string][]byte, error)) (*Lab, error) {
	lab.Format = format
	lock, err := s.begin(ctx, lab, passOver)
	if lock == nil {
		return nil, err
	}
	defer func() {
		if lab.kept == nil {
			_ = lock.Close()
		}
	}()
	files, err := fill()
	if err != nil {
		return nil, err
	}
	if lab.Digests[lab.ID], lab.Size, err = e.Capabilities().Saver.Digest(ctx, lab.ID); err != nil {
		return nil, err
	}
	if size := model.Size(lab.Size); size > s.Limit && !lab.IsTemplate() && !lab.Temporary {
		return nil, fmt.Errorf("it takes %s, and the whole cache may take %s: raise MCTL_CACHE_SIZE", size, s.Limit)
	}
	if err := s.complete(lab, files); err != nil {
		return nil, fmt.Errorf("writing to %s: %w", s.root, err)
	}
	if lab.Temporary {
		lab.kept = lock
	}
	return &lab, nil
}

// begin makes and locks the folder of a new saved lab. It returns no lock if the store has one with
// the same key, or another process is saving one, other than those to pass over.
func (s Store) begin(ctx context.Context, lab Lab, passOver []string) (*flock.Flock, error) {
	storeLock, err := s.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer storeLock.Close()
	all, err := s.all()
	if err != nil || slices.ContainsFunc(all, func(other Lab) bool {
		// A save that ends between the two looks is seen by the second.
		return other.Last().Key == lab.Last().Key && !slices.Contains(passOver, other.ID) && (s.beingSaved(other) || s.read(other.ID).Usable())
	}) {
		return nil, err
	}
	if err := os.Mkdir(s.path(lab.ID), 0o700); err != nil {
		return nil, err
	}
	lock := lockOn(s.path(lab.ID))
	if err := errors.Join(lock.Lock(), s.writeManifest(lab)); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// beingSaved reports whether a live process is saving the lab.
func (s Store) beingSaved(lab Lab) bool {
	lock := lockOn(s.path(lab.ID))
	defer lock.Close()
	free, err := lock.TryRLock()
	return lab.Used.IsZero() && !free && err == nil
}

func (s Store) writeManifest(lab Lab) error {
	data, err := json.MarshalIndent(lab, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(s.path(lab.ID, manifestFile), data, 0o600, renameio.WithTempDir(s.path(lab.ID)))
}

// complete makes a saved lab count, once the engine has all of it.
func (s Store) complete(lab Lab, files map[string][]byte) error {
	for name, content := range files {
		if err := os.WriteFile(s.path(lab.ID, name), content, 0o600); err != nil {
			return err
		}
	}
	if err := s.writeManifest(lab); err != nil {
		return err
	}
	return os.WriteFile(s.path(lab.ID, completeFile), nil, 0o600)
}
