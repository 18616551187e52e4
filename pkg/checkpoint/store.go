package checkpoint

import (
	"context"
	"crypto/rand"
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
	inputsFile   = "inputs.json" // the Inputs of the layers since the checkpoint before it, by their numbers
	// completeFile is empty. It is made last and removed first, and its time is that of the last use.
	completeFile = "complete"
	// A machine's name and these make the names of its keys.
	clientKeyFile, hostKeyFile = ".client-key", ".host-key"

	defaultLimit = 20 * model.GiB
	lockPoll     = 20 * time.Millisecond
)

// A Checkpoint is what is remembered of one. Its JSON form is a stored format.
type Checkpoint struct {
	Format int `json:"format"`
	engine.Checkpoint
	// Lab is the name of the one that was saved. It is for people.
	Lab string `json:"lab"`
	// Layers are the booted lab, and then each step that had run.
	Layers []SavedLayer `json:"layers"`
	// Synced is the digest of the booted lab's inputs once its hooks had run, which may have added to them.
	Synced  string        `json:"synced"`
	Expires time.Time     `json:"expires"`
	Backend state.Backend `json:"backend"`
	Size    int64         `json:"size"`
	// Seals has the engine's seal of this checkpoint and of those that it rests on, by their ids.
	Seals    map[string]string `json:"seals"`
	MACSeed  string            `json:"mac_seed"`
	Networks []state.Network   `json:"networks"`
	// Machines have their names, their guests' identities as UUID, and their places on the networks.
	Machines []state.Machine `json:"machines"`

	// Used is when it was last saved or restored. It is zero unless the checkpoint is complete.
	Used time.Time `json:"-"`
	// Damage says why the manifest cannot be read.
	Damage error `json:"-"`
}

// A SavedLayer is the booted lab, or a step, in a checkpoint.
type SavedLayer struct {
	Step string    `json:"step,omitempty"`
	Key  string    `json:"key"`
	Ran  time.Time `json:"ran"`
}

// Last returns the layer after which the checkpoint was saved.
func (c Checkpoint) Last() SavedLayer {
	if len(c.Layers) == 0 {
		return SavedLayer{}
	}
	return c.Layers[len(c.Layers)-1]
}

// Usable reports whether the checkpoint is complete, and of a format that this mctl reads.
func (c Checkpoint) Usable() bool { return !c.Used.IsZero() && c.Damage == nil && c.Format == format }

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
	return digestOf(host, fmt.Sprint(os.Geteuid()), s.root)[:8]
}

func (s Store) newID() string {
	return (s.idPrefix() + digestOf(rand.Text()))[:engine.CheckpointIDLength]
}

// All returns the checkpoints, usable or not, the last used first.
func (s Store) All() ([]Checkpoint, error) {
	entries, err := os.ReadDir(s.root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var all []Checkpoint
	for _, entry := range entries {
		if entry.IsDir() && len(entry.Name()) == engine.CheckpointIDLength {
			all = append(all, s.read(entry.Name()))
		}
	}
	slices.SortFunc(all, func(a, b Checkpoint) int { return b.Used.Compare(a.Used) })
	return all, nil
}

func (s Store) read(id string) (c Checkpoint) {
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
		c = Checkpoint{Used: c.Used, Damage: fmt.Errorf("its %s is damaged: %w", manifestFile, err)}
	}
	c.ID = id
	return c
}

func (s Store) inputs(id string) (layers map[int]Inputs) {
	data, _ := os.ReadFile(s.path(id, inputsFile))
	_ = json.Unmarshal(data, &layers) // they serve only to explain a miss
	return layers
}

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
func (s Store) beingSaved(c Checkpoint) bool {
	lock := lockOn(s.path(c.ID))
	defer lock.Close()
	free, err := lock.TryRLock()
	return c.Used.IsZero() && !free && err == nil
}

// begin makes and locks the folder of a new checkpoint. It returns no lock if the store has a
// checkpoint with the same key, or another process is saving one, other than those to pass over.
func (s Store) begin(ctx context.Context, c Checkpoint, passOver map[string]string) (*flock.Flock, error) {
	storeLock, err := s.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer storeLock.Close()
	all, err := s.All()
	if err != nil || slices.ContainsFunc(all, func(other Checkpoint) bool {
		// A save that ends between the two looks is seen by the second.
		return other.Last().Key == c.Last().Key && passOver[other.ID] == "" && (s.beingSaved(other) || s.read(other.ID).Usable())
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

func (s Store) writeManifest(c Checkpoint) error {
	data, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(s.path(c.ID, manifestFile), data, 0o600, renameio.WithTempDir(s.path(c.ID)))
}

// complete makes a checkpoint count, once the engine has all of it.
func (s Store) complete(c Checkpoint, inputs map[int]Inputs, keysIn state.Dir) error {
	list, err := json.Marshal(inputs)
	if err != nil {
		return err
	}
	files := map[string]string{inputsFile: string(list)}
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

// drop keeps a checkpoint from being restored again. A prune removes it once nothing rests on it.
func (s Store) drop(id string) error { return os.RemoveAll(s.path(id, completeFile)) }
