package ansible

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// galaxyFolder returns a separate folder for each requirements file, so that two of them can ask for
// different versions of one role.
func (r Run) galaxyFolder() string {
	const length = 12
	return filepath.Join(r.GalaxyDir, digest([]byte(searchEntry(r.Galaxy, r.Dir)))[:length])
}

// galaxyPaths returns the folders to put on the two search paths.
func (r Run) galaxyPaths() (roles, collections string) {
	folder := searchEntry(r.galaxyFolder(), r.Dir)
	return filepath.Join(folder, "roles"), filepath.Join(folder, "collections")
}

func digest(data []byte) string {
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

// installRequirements runs ansible-galaxy, unless an earlier step of the run has.
// A receipt names the requirements that were last installed in full, and the
// run that did it.
func (r Run) installRequirements(ctx context.Context, work workspace, env variables) error {
	requirements, err := os.ReadFile(r.Galaxy)
	if err != nil {
		return err
	}
	folder := r.galaxyFolder()
	wanted := digest(requirements)
	receipt := filepath.Join(folder, "receipt")
	text, _ := os.ReadFile(receipt)
	installed, run, _ := strings.Cut(string(text), "\n")
	if installed == wanted && run == r.Inventory {
		return nil
	}
	if installed != wanted {
		// ansible-galaxy keeps a role that it finds, be it half unpacked or of
		// another version. The receipt goes first, in case this is cut short.
		_ = os.Remove(receipt)
		if err := os.RemoveAll(folder); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}

	command, err := FindGalaxy(r.Command)
	if err != nil {
		return err
	}
	// With the user's folders on the paths, what is there would count as
	// installed. With --roles-path, collections would be left out.
	env = maps.Clone(env)
	env[rolesVariable], env[collectionsVariable] = r.galaxyPaths()
	cmd := exec.Command(command, "install", "--role-file", r.Galaxy)
	cmd.Dir = r.Dir
	cmd.Env = env.list()
	if err := supervise(ctx, cmd, work.marker(), r.Stdin, r.Output); err != nil {
		return fmt.Errorf("ansible-galaxy could not install %s: %w", r.Galaxy, err)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return os.WriteFile(receipt, []byte(wanted+"\n"+r.Inventory), 0o600)
}
