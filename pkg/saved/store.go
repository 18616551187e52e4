// Package saved keeps labs beyond their lives, so that new ones can begin as they were. The engine
// has the disks and the memory. The store has what they mean, and decides when they go.
package saved

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"mctl/pkg/engine"
	"mctl/pkg/image"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
	"mctl/pkg/usage"
)

// format is the version of a checkpoint's folder, and of what an engine keeps for it.
const format = 1

// The store has a folder for each checkpoint, named by its id. It is made before the engine has
// anything of the checkpoint, and removed after. A process that saves or removes a checkpoint has an
// exclusive lock on the folder, and one that restores it a shared one.
const (
	manifestFile = "checkpoint.json"
	inputsFile   = "inputs.json"
	// completeFile is empty. It is made last and removed first, and its time is that of the last use.
	completeFile = "complete"
	// A machine's name and these make the names of its keys.
	clientKeyFile, hostKeyFile = ".client-key", ".host-key"

	defaultLimit = 20 * model.GiB
	lockPoll     = 20 * time.Millisecond
)

// A Lab is the manifest of a saved one. Its JSON form is a stored format.
type Lab struct {
	Format int `json:"format"`
	engine.Checkpoint
	// Name is that of the lab that was saved. It is for people.
	Name string `json:"lab"`
	// Layers are the booted lab, and then each step that had run.
	Layers []Layer `json:"layers"`
	// Synced is the digest of the booted lab's inputs once its hooks had run, which may have added to them.
	Synced  string        `json:"synced"`
	Expires time.Time     `json:"expires"`
	Backend state.Backend `json:"backend"`
	Size    int64         `json:"size"`
	// Digests has the engine's seal of this checkpoint and of those that it rests on, by their ids.
	Digests  map[string]string `json:"seals"`
	MACSeed  string            `json:"mac_seed"`
	Networks []state.Network   `json:"networks"`
	// Machines have their names, their guests' identities as UUID, and their places on the networks.
	Machines []state.Machine `json:"machines"`

	// Used is when it was last saved or restored. It is zero unless the checkpoint is complete.
	Used time.Time `json:"-"`
	// Damage says why the manifest cannot be read.
	Damage error `json:"-"`
}

// A Layer is the booted lab, or a step, in a checkpoint.
type Layer struct {
	Step string    `json:"step,omitempty"`
	Key  string    `json:"key"`
	Ran  time.Time `json:"ran"`
}

// Last returns the layer after which the checkpoint was saved.
func (c Lab) Last() Layer {
	if len(c.Layers) == 0 {
		return Layer{}
	}
	return c.Layers[len(c.Layers)-1]
}

// Usable reports whether the checkpoint is complete, and of a format that this mctl reads.
func (c Lab) Usable() bool { return !c.Used.IsZero() && c.Damage == nil && c.Format == format }

// A Store is one user's checkpoints. Any number of processes may use the same one.
type Store struct {
	root string
	// Limit is the most room that the checkpoints on one engine keep.
	Limit model.Size
}

// Open returns the user's store, which need not exist yet.
func Open(getenv func(string) string) (Store, error) {
	home, err := image.Home(getenv)
	s := Store{root: filepath.Join(home, "checkpoints"), Limit: defaultLimit}
	if size := getenv("MCTL_CACHE_SIZE"); size != "" && err == nil {
		if s.Limit, err = machinefile.ParseDiskSize(size); err != nil {
			return s, usage.Errorf("MCTL_CACHE_SIZE: %v", err)
		}
	}
	return s, err
}

func (s Store) path(id string, file ...string) string {
	return filepath.Join(append([]string{s.root, id}, file...)...)
}

// idPrefix begins the ids of the store's checkpoints. If the store is deleted, the next one in its
// place knows by that what the engine has left of them.
func (s Store) idPrefix() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", []string{host, fmt.Sprint(os.Geteuid()), s.root})))[:8]
}

func (s Store) newID() string {
	return fmt.Sprintf("%s%x", s.idPrefix(), sha256.Sum256([]byte(rand.Text())))[:engine.CheckpointIDLength]
}

// List returns the checkpoints, usable or not, the last used first.
func (s Store) List() ([]Lab, error) {
	entries, err := os.ReadDir(s.root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var all []Lab
	for _, entry := range entries {
		if entry.IsDir() && len(entry.Name()) == engine.CheckpointIDLength {
			all = append(all, s.read(entry.Name()))
		}
	}
	slices.SortFunc(all, func(a, b Lab) int { return b.Used.Compare(a.Used) })
	return all, nil
}

func (s Store) read(id string) (c Lab) {
	// The marker comes first, because the manifest is not final without it.
	if info, err := os.Stat(s.path(id, completeFile)); err == nil {
		c.Used = info.ModTime()
	}
	data, err := os.ReadFile(s.path(id, manifestFile))
	if err == nil {
		err = json.Unmarshal(data, &c)
	}
	if err == nil && (c.Format < 1 || len(c.Layers) == 0) {
		err = errors.New("it describes no checkpoint")
	}
	if err != nil && c.Format <= format {
		c = Lab{Used: c.Used, Damage: fmt.Errorf("its %s is damaged: %w", manifestFile, err)}
	}
	c.ID = id
	return c
}

// Inputs returns what a lab was saved with as Draft.Inputs.
func (s Store) Inputs(id string) ([]byte, error) { return os.ReadFile(s.path(id, inputsFile)) }

func (s Store) keys(id, machine string) (keys state.Keys, err error) {
	if keys.Client, err = ssh.ReadKeyPair(s.path(id, machine+clientKeyFile)); err == nil {
		keys.Host, err = ssh.ReadKeyPair(s.path(id, machine+hostKeyFile))
	}
	return keys, err
}

func lockOn(path string) *flock.Flock { return flock.New(path, flock.SetFlag(os.O_RDONLY)) }

// lock keeps other processes from beginning or removing checkpoints.
func (s Store) lock(ctx context.Context) (*flock.Flock, error) {
	if err := os.MkdirAll(s.root, 0o700); err != nil {
		return nil, err
	}
	lock := lockOn(s.root)
	_, err := lock.TryLockContext(ctx, lockPoll)
	return lock, err
}

// beingSaved reports whether a live process is saving a checkpoint.
func (s Store) beingSaved(c Lab) bool {
	lock := lockOn(s.path(c.ID))
	defer lock.Close()
	free, err := lock.TryRLock()
	return c.Used.IsZero() && !free && err == nil
}

// begin makes and locks the folder of a new checkpoint. It returns no lock if the store has a
// checkpoint with the same key, or another process is saving one, other than those to pass over.
func (s Store) begin(ctx context.Context, c Lab, passOver []string) (*flock.Flock, error) {
	storeLock, err := s.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer storeLock.Close()
	all, err := s.List()
	if err != nil || slices.ContainsFunc(all, func(other Lab) bool {
		// A save that ends between the two looks is seen by the second.
		return other.Last().Key == c.Last().Key && !slices.Contains(passOver, other.ID) && (s.beingSaved(other) || s.read(other.ID).Usable())
	}) {
		return nil, err
	}
	if err := os.Mkdir(s.path(c.ID), 0o700); err != nil {
		return nil, err
	}
	lock := lockOn(s.path(c.ID))
	if err := errors.Join(lock.Lock(), s.writeManifest(c)); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

func (s Store) writeManifest(c Lab) error {
	data, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(s.path(c.ID, manifestFile), data, 0o600, renameio.WithTempDir(s.path(c.ID)))
}

// complete makes a checkpoint count, once the engine has all of it.
func (s Store) complete(c Lab, inputs []byte, keysIn state.Dir) error {
	files := map[string]string{inputsFile: string(inputs)}
	for _, m := range c.Machines {
		keys, err := keysIn.Keys(m.Name)
		if err != nil {
			return err
		}
		files[m.Name+clientKeyFile], files[m.Name+hostKeyFile] = keys.Client.Private(), keys.Host.Private()
	}
	for name, content := range files {
		if err := os.WriteFile(s.path(c.ID, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	if err := s.writeManifest(c); err != nil {
		return err
	}
	return os.WriteFile(s.path(c.ID, completeFile), nil, 0o600)
}

// Drop keeps a checkpoint from being restored again. A prune removes it once nothing rests on it.
func (s Store) Drop(id string) error { return os.RemoveAll(s.path(id, completeFile)) }
