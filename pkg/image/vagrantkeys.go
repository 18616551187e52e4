package image

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"
)

const keyDownloadTimeout = 20 * time.Second

// vagrantSources are the places that have Vagrant's well-known keys.
type vagrantSources struct {
	installs  []string // patterns for the keys folder of an installed Vagrant
	published []publishedKey
}

type publishedKey struct {
	name        string // in the store
	url         string
	fingerprint string // of the public half, as ssh-keygen -l prints it
}

func officialVagrant() vagrantSources {
	const repository = "https://raw.githubusercontent.com/hashicorp/vagrant/"
	return vagrantSources{
		installs: []string{
			"/usr/share/rubygems-integration/*/gems/vagrant-[0-9]*/keys", // Debian, Ubuntu
			"/usr/share/vagrant/gems/gems/vagrant-[0-9]*/keys",           // Fedora
			"/opt/vagrant/embedded/gems/gems/vagrant-[0-9]*/keys",        // HashiCorp
			"/opt/vagrant/embedded/gems/*/gems/vagrant-[0-9]*/keys",      // HashiCorp, older
		},
		published: []publishedKey{{
			name:        "vagrant.key.rsa",
			url:         repository + "48b238d89b745ad2c691c78fae2e6fc860af9cd5/keys/vagrant",
			fingerprint: "SHA256:1M4RzhMyWuFS/86uPY/ce2prh/dVTHW7iD2RhpquOZA",
		}, {
			name:        "vagrant.key.ed25519",
			url:         repository + "b40f6e5fdae1113518e9c92f96dfcd364b646ff9/keys/vagrant.key.ed25519",
			fingerprint: "SHA256:WkvqjnyPAeC0cbPErYiGP9vqHdgL1MqqvPdIe3lvHgI",
		}},
	}
}

// VagrantKeys returns Vagrant's well-known insecure keys, which open the boxes
// that bring no key of their own. mctl does not ship them. They come from an
// installed Vagrant, else from the store, else from Vagrant's repository; a
// download counts only if it has the expected fingerprint.
func (s *Store) VagrantKeys(ctx context.Context, getenv func(string) string) ([]ssh.Signer, error) {
	if keys := s.vagrant.installedKeys(getenv); len(keys) > 0 {
		return keys, nil
	}
	if _, err := s.checkVersion(); err != nil {
		return nil, err
	}
	if keys := s.cachedKeys(); len(keys) == len(s.vagrant.published) {
		return keys, nil
	}
	err := s.downloadKeys(ctx)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	// Most boxes accept either key, so one is worth trying.
	if keys := s.cachedKeys(); len(keys) > 0 {
		return keys, nil
	}
	return nil, fmt.Errorf("the box brings no SSH key, no installed Vagrant has the well-known ones, and fetching them failed: %w\n"+
		"Set ssh.private_key in the machinefile to the key that opens the box", s.explainDiskFull(err))
}

// installedKeys does not check fingerprints: the keys are the user's own files, which Vagrant itself
// would use.
func (v vagrantSources) installedKeys(getenv func(string) string) []ssh.Signer {
	home := vagrantHome(getenv)
	var paths []string
	if home != "" {
		paths = append(keysIn(filepath.Join(home, "insecure_private_keys")), filepath.Join(home, "insecure_private_key"))
	}
	for _, pattern := range v.installs {
		dirs, _ := filepath.Glob(pattern) // fails only for a malformed pattern
		for _, dir := range dirs {
			paths = append(paths, keysIn(dir)...)
		}
	}
	var keys []ssh.Signer
	for _, path := range paths {
		key, err := readKey(path)
		if err == nil && !slices.ContainsFunc(keys, func(k ssh.Signer) bool { return fingerprint(k) == fingerprint(key) }) {
			keys = append(keys, key)
		}
	}
	return keys
}

func keysIn(dir string) []string {
	return []string{filepath.Join(dir, "vagrant.key.rsa"), filepath.Join(dir, "vagrant.key.ed25519"), filepath.Join(dir, "vagrant")}
}

func (s *Store) cachedKeys() []ssh.Signer {
	var keys []ssh.Signer
	for _, published := range s.vagrant.published {
		if key, ok := s.cachedKey(published); ok {
			keys = append(keys, key)
		}
	}
	return keys
}

func (s *Store) cachedKey(published publishedKey) (ssh.Signer, bool) {
	key, err := readKey(s.path(keysDir, published.name))
	return key, err == nil && fingerprint(key) == published.fingerprint
}

// downloadKeys adds the keys that the store lacks.
func (s *Store) downloadKeys(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, keyDownloadTimeout)
	defer cancel()
	lock, err := s.lock(ctx, "vagrant-keys")
	if err != nil {
		return err
	}
	defer lock.Close()
	var failures []error
	for _, published := range s.vagrant.published {
		if _, ok := s.cachedKey(published); ok {
			continue
		}
		data, err := published.download(ctx)
		if err == nil {
			err = writeFile(s.path(keysDir, published.name), data)
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

func (p publishedKey) download(ctx context.Context) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.url, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", p.url, response.Status)
	}
	data, err := readSmall(p.name, response.Body)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", p.url, err)
	}
	key, err := ssh.ParsePrivateKey(data)
	if err != nil {
		return nil, fmt.Errorf("%s is not a private key: %w", p.url, err)
	}
	if got := fingerprint(key); got != p.fingerprint {
		return nil, fmt.Errorf("the key at %s has the fingerprint %s instead of %s", p.url, got, p.fingerprint)
	}
	return data, nil
}

func readKey(path string) (ssh.Signer, error) {
	data, err := readSmallFile(path)
	if err != nil {
		return nil, err
	}
	return ssh.ParsePrivateKey(data)
}

func fingerprint(key ssh.Signer) string { return ssh.FingerprintSHA256(key.PublicKey()) }
