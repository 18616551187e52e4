package ansible

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"mctl/pkg/inputs"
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

// requirements returns the step's requirements file, and the folders and archives on this host that it names.
func (r Run) requirements() []string {
	if r.Galaxy == "" {
		return nil
	}
	paths := []string{r.Galaxy}
	var root yaml.Node
	text, _ := os.ReadFile(r.Galaxy)
	_ = yaml.Unmarshal(text, &root) // ansible-galaxy reports what is wrong with it
	user := r.userConfig()
	add := func(source string) {
		source, _, _ = strings.Cut(strings.TrimPrefix(strings.TrimPrefix(source, "git+"), "file://"), ",")
		source, _, _ = strings.Cut(source, "#")
		for _, base := range []string{r.Dir, filepath.Dir(r.Galaxy)} {
			path := filepath.Clean(user.resolve(source, base))
			if _, err := os.Stat(path); err == nil && source != "" && !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	var visit func(node *yaml.Node, key string)
	visit = func(node *yaml.Node, key string) {
		if node.Kind == yaml.ScalarNode && slices.Contains([]string{"", "roles", "collections", "name", "src", "source", "include"}, key) {
			add(node.Value)
		}
		for i, child := range node.Content {
			if node.Kind != yaml.MappingNode {
				visit(child, key)
			} else if i%2 == 1 {
				visit(child, node.Content[i-1].Value)
			}
		}
	}
	visit(&root, "")
	// A repository is installed from its commits.
	if bytes.Contains(text, []byte("git")) {
		for _, path := range paths[1:] {
			paths = append(paths, path+"/.git/HEAD", path+"/.git/refs/heads", path+"/.git/refs/tags")
		}
	}
	return paths
}

// digestOfRequirements changes with the file, and with any requirement that lies on this host.
func (r Run) digestOfRequirements(ctx context.Context) (string, error) {
	text, err := os.ReadFile(r.Galaxy)
	if local := r.requirements()[1:]; err == nil && len(local) > 0 {
		var set inputs.Set
		set, err = inputs.NewReader(inputs.Roots{Lab: r.Dir}, nil, "").Read(ctx, inputs.Sources{Named: local})
		text = append(text, set.Digest()...)
	}
	return digest(text), err
}

// installRequirements runs ansible-galaxy, unless an earlier step of the run has.
// A receipt names the requirements that were last installed in full, and the
// run that did it.
func (r Run) installRequirements(ctx context.Context, work workspace, env variables) error {
	wanted, err := r.digestOfRequirements(ctx)
	if err != nil {
		return err
	}
	folder := r.galaxyFolder()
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
