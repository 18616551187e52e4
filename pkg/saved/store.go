// Package saved keeps labs beyond their lives, so that new ones can begin as they were. A checkpoint
// is a saved lab that is named by its inputs, and a template is one of a single machine that is named by
// its shape. The engine has the disks and the memory. The store has what they mean, and decides when they go.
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
	"strings"
	"time"

	"github.com/gofrs/flock"

	"mctl/pkg/engine"
	"mctl/pkg/evidence"
	"mctl/pkg/image"
	"mctl/pkg/machinefile"
	"mctl/pkg/model"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
	"mctl/pkg/system"
	"mctl/pkg/usage"
)

// format is the version of a saved lab's folder, and of what an engine keeps for it.
const format = 1

// The store has a folder for each saved lab, named by its id. It is made before the engine has
// anything of that lab, and removed after. A process that saves or removes one has an
// exclusive lock on the folder, and one that restores it a shared one.
const (
	manifestFile = "checkpoint.json"
	inputsFile   = "inputs.json"
	// outputPrefix and a digest make the name of a file that a step wrote on the host.
	outputPrefix = "output-"
	// completeFile is empty. It is made last and removed first, and its time is that of the last use.
	completeFile = "complete"
	// A machine's name and these make the names of its keys, and of the lock for restoring it.
	clientKeyFile, hostKeyFile, turnFile = ".client-key", ".host-key", ".turn"

	defaultLimit = 20 * model.GiB
	lockPoll     = 20 * time.Millisecond
)

// A Lab is the manifest of a saved one. Its JSON form is a stored format.
type Lab struct {
	Format int `json:"format"`
	engine.Source
	// Name is that of the lab that was saved. It is for people.
	Name string `json:"lab"`
	// Layers are the booted lab, and then each step that had run.
	Layers []Layer `json:"layers"`
	// Synced was written by the second release.
	Synced  string     `json:"synced"`
	Expires time.Time  `json:"expires"`
	Site    state.Site `json:"backend"`
	Size    int64      `json:"size"`
	// Digests has the engine's digest of this checkpoint and of those that it rests on, by their ids.
	Digests  map[string]string `json:"seals"`
	MACSeed  string            `json:"mac_seed"`
	Networks []model.Network   `json:"networks"`
	// Machines have their names, their guests' identities as UUID, and their places on the networks.
	Machines []state.Machine `json:"machines"`
	// Secrets has the fingerprints of those that the guests were given. Their logs may hold them, and a
	// restored lab runs no play that would tell of a vault's.
	Secrets []evidence.Fingerprint `json:"secrets,omitempty"`

	// Temporary says that it serves only the process that has saved it, and goes once that lets go of it.
	Temporary bool `json:"temporary,omitempty"`

	// Used is when it was last saved or restored. It is zero unless the checkpoint is complete.
	Used time.Time `json:"-"`
	// Damage says why the manifest cannot be read.
	Damage error `json:"-"`

	kept *flock.Flock // on a temporary one that has just been saved
}

// A Layer is the booted lab, or a step, in a checkpoint.
type Layer struct {
	Step string `json:"step,omitempty"`
	// Key is a digest of all that the lab was made from up to here. Settings is one of the part that
	// is known without reading a file. The second release had none, and its keys were guesses.
	Key      string    `json:"key"`
	Settings string    `json:"settings,omitempty"`
	Ran      time.Time `json:"ran"`
}

// Last returns the layer after which the checkpoint was saved.
func (c Lab) Last() Layer {
	if len(c.Layers) == 0 {
		return Layer{}
	}
	return c.Layers[len(c.Layers)-1]
}

// Usable reports whether the saved lab is complete, and of a format that this mctl reads.
func (c Lab) Usable() bool { return !c.Used.IsZero() && c.Damage == nil && c.Format == format }

// A Store is one user's saved labs. Any number of processes may use the same one.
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

func digest(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// mark is in each of the store's ids. If the store is deleted, the next one in its place knows by
// that what the engine has left of them.
func (s Store) mark() string {
	host, _ := os.Hostname()
	id, _ := system.HostID() // many clients of one hypervisor are called "localhost"
	return digest(host, string(id), fmt.Sprint(os.Geteuid()), s.root)[:8]
}

// newID returns one of that length. image is empty for a checkpoint.
func (s Store) newID(image string, length int) string {
	return (image + s.mark() + digest(rand.Text()))[:length]
}

func (s Store) owns(id string) bool {
	if (engine.Source{ID: id}).IsTemplate() {
		id = strings.TrimPrefix(id, engine.ShortDigest(id))
	}
	return strings.HasPrefix(id, s.mark())
}

// List returns the checkpoints, usable or not, the last used first.
func (s Store) List() ([]Lab, error) {
	all, err := s.all()
	return slices.DeleteFunc(all, func(lab Lab) bool { return lab.IsTemplate() || lab.Temporary }), err
}

// all is List with the templates and the temporary ones.
func (s Store) all() ([]Lab, error) {
	entries, err := os.ReadDir(s.root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var all []Lab
	for _, entry := range entries {
		if length := len(entry.Name()); entry.IsDir() && (length == engine.CheckpointIDLength || length == engine.TemplateIDLength) {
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

// Output returns the path of the copy of one of Draft.Outputs.
func (s Store) Output(id, digest string) string {
	return s.path(id, outputPrefix+filepath.Base(digest))
}

func (s Store) keys(id, machine string) (keys state.Keys, err error) {
	if keys.Client, err = ssh.ReadKeyPair(s.path(id, machine+clientKeyFile)); err == nil {
		keys.Host, err = ssh.ReadKeyPair(s.path(id, machine+hostKeyFile))
	}
	return keys, err
}

func lockOn(path string) *flock.Flock { return flock.New(path, flock.SetFlag(os.O_RDONLY)) }

// lock keeps other processes from beginning or collecting saved labs.
func (s Store) lock(ctx context.Context) (*flock.Flock, error) {
	if err := os.MkdirAll(s.root, 0o700); err != nil {
		return nil, err
	}
	lock := lockOn(s.root)
	_, err := lock.TryLockContext(ctx, lockPoll)
	return lock, err
}

// Drop keeps a saved lab from being restored again. Collect removes it once nothing rests on it.
func (s Store) Drop(id string) error { return os.RemoveAll(s.path(id, completeFile)) }
