package api

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

// A Remote is a server that the user's Incus client knows.
type Remote struct {
	Address  string `yaml:"addr"`
	AuthType string `yaml:"auth_type"`
	Project  string `yaml:"project"`
	Protocol string `yaml:"protocol"`
	Public   bool   `yaml:"public"`

	// dir is the folder of the file that has it, and userDir that of the user's client.
	name, dir, userDir string
	// addresses begins with Address. A newer client can list several members of a cluster.
	addresses []string
}

// builtIn are the remotes that the client has before it has written its configuration.
var builtIn = map[string]Remote{
	"local":  {Address: "unix://"},
	"images": {Address: "https://images.linuxcontainers.org", Protocol: "simplestreams", Public: true},
}

// ConfigDir returns the folder of the user's Incus client.
func ConfigDir(getenv func(string) string) string {
	if dir := getenv("INCUS_CONF"); dir != "" {
		return dir
	}
	usual := filepath.Join(getenv("HOME"), ".config", "incus")
	if _, err := os.Stat(usual); err != nil {
		if dir, err := os.UserConfigDir(); err == nil {
			return filepath.Join(dir, "incus")
		}
	}
	return usual
}

// LocalSocket returns where this host's daemon listens.
func LocalSocket(getenv func(string) string) string {
	if socket := getenv("INCUS_SOCKET"); socket != "" {
		return socket
	}
	const inRun = "/run/incus/unix.socket"
	if _, err := os.Stat(inRun); err == nil && getenv("INCUS_DIR") == "" {
		return inRun
	}
	return filepath.Join(cmp.Or(getenv("INCUS_DIR"), "/var/lib/incus"), "unix.socket")
}

// SharedConfigDir returns the folder with the remotes that all users of the host have.
func SharedConfigDir(getenv func(string) string) string {
	return cmp.Or(getenv("INCUS_GLOBAL_CONF"), "/etc/incus")
}

// FindRemote returns a remote of the user's client or, failing that, one that all users have.
func (t Target) FindRemote(name string) (Remote, error) {
	remotes := maps.Clone(builtIn)
	for _, dir := range []string{t.SharedConfigDir, t.ConfigDir} {
		var config struct {
			Remotes map[string]Remote `yaml:"remotes"`
		}
		path := filepath.Join(dir, "config.yml")
		text, err := os.ReadFile(path)
		if dir == "" || errors.Is(err, fs.ErrNotExist) || (err != nil && dir == t.SharedConfigDir) {
			continue // Incus's client also goes on without a shared file that it cannot read
		}
		if err := cmp.Or(err, yaml.Unmarshal(text, &config)); err != nil {
			return Remote{}, fmt.Errorf("reading %s: %w", path, err)
		}
		for name, remote := range config.Remotes {
			remote.dir = dir
			remotes[name] = remote
		}
	}
	remote, known := remotes[name]
	if !known {
		return remote, fmt.Errorf("the Incus client has no remote %q in %s, only %s: add it with `incus remote add`",
			name, filepath.Join(t.ConfigDir, "config.yml"), strings.Join(slices.Sorted(maps.Keys(remotes)), ", "))
	}
	remote.name, remote.dir, remote.userDir, remote.Protocol = name, cmp.Or(remote.dir, t.ConfigDir), t.ConfigDir, cmp.Or(remote.Protocol, "incus")
	remote.addresses = strings.Split(strings.ReplaceAll(remote.Address, " ", ""), ",")
	remote.Address, _, _ = strings.Cut(remote.Address, ",")
	return remote, nil
}

// Certificate returns the server's pinned certificate as PEM, or nothing if the client has none.
func (r Remote) Certificate() (string, error) {
	text, err := os.ReadFile(r.pinFile())
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(text), err
}

func (r Remote) pinFile() string { return filepath.Join(r.dir, "servercerts", r.name+".crt") }

var errOtherCertificate = errors.New("it shows another certificate than the pinned one")

func (r Remote) tlsConfig() (*tls.Config, error) {
	switch {
	case r.Public || r.Protocol != "incus":
		return nil, fmt.Errorf("the remote %s serves only images", r.name)
	case r.AuthType == "oidc":
		return nil, fmt.Errorf("the remote %s logs in by OIDC, and mctl only by certificate: add it again with `incus remote add --auth-type tls`", r.name)
	}
	pair := filepath.Join(r.dir, "clientcerts", r.name)
	if _, err := os.Stat(pair + ".crt"); err != nil {
		pair = filepath.Join(r.userDir, "client")
	}
	own, err := tls.LoadX509KeyPair(pair+".crt", pair+".key")
	if err != nil {
		return nil, fmt.Errorf("reading the Incus client's certificate %s.crt and its key, which must have no passphrase: %w", pair, err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{own}, MinVersion: tls.VersionTLS12}
	pinned, err := r.Certificate()
	if err != nil || pinned == "" { // the client pins none that the system trusts
		return config, err
	}
	block, _ := pem.Decode([]byte(pinned))
	if block == nil {
		return nil, fmt.Errorf("%s holds no certificate", r.pinFile())
	}
	// The certificate signs itself, and need not name the address. It has to be the very same.
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(s tls.ConnectionState) error {
		if !bytes.Equal(s.PeerCertificates[0].Raw, block.Bytes) {
			return fmt.Errorf("%w, %s: if it was meant to change, remove the remote and add it again", errOtherCertificate, r.pinFile())
		}
		return nil
	}
	return config, nil
}
