package state

import (
	"cmp"
	"fmt"
	"os"

	"mctl/pkg/ssh"
)

// Keys are one machine's own.
type Keys struct {
	Client, Host ssh.KeyPair
	// Saved is the client key of the checkpoint that the machine comes from, if it does.
	Saved *ssh.KeyPair
}

// KeyFile returns the path of a machine's client key.
func (d Dir) KeyFile(name string) string { return d.machineFile(name, "id_ed25519") }

// KnownHostsFile returns the path of a machine's pinned host key.
func (d Dir) KnownHostsFile(name string) string { return d.machineFile(name, "known_hosts") }

func (d Dir) hostKeyFile(name string) string { return d.machineFile(name, "host_ed25519") }

func (d Dir) savedKeyFile(name string) string { return d.machineFile(name, "old_ed25519") }

// CreateMachine begins a machine's life: new keys, then its record. Nothing of
// an earlier machine of that name stays.
func (d Dir) CreateMachine(m Machine) error {
	host, err := ssh.NewKeyPair()
	if err != nil {
		return err
	}
	return d.createMachine(m, host, map[string]string{})
}

// CreateRestoredMachine is CreateMachine for a guest that was saved with keys. It keeps the host key.
func (d Dir) CreateRestoredMachine(m Machine, saved Keys) error {
	return d.createMachine(m, saved.Host, map[string]string{d.savedKeyFile(m.Name): saved.Client.Private()})
}

func (d Dir) createMachine(m Machine, host ssh.KeyPair, files map[string]string) error {
	client, err := ssh.NewKeyPair()
	if err != nil {
		return err
	}
	if err := d.RemoveMachine(m.Name); err != nil {
		return err
	}
	if err := os.MkdirAll(d.machineFile(m.Name, ""), 0o700); err != nil {
		return err
	}
	files[d.KeyFile(m.Name)] = client.Private()
	files[d.hostKeyFile(m.Name)] = host.Private()
	files[d.KnownHostsFile(m.Name)] = knownHosts(host.Public())
	for path, content := range files {
		if err := writeFile(path, []byte(content), 0o600); err != nil {
			return err
		}
	}
	return d.SaveMachine(m)
}

// SaveClientKey replaces a machine's client key. The caller holds the lock.
func (d Dir) SaveClientKey(name string, key ssh.KeyPair) error {
	return writeFile(d.KeyFile(name), []byte(key.Private()), 0o600)
}

// knownHosts returns a file that serves one machine alone, so the pin holds at any address.
func knownHosts(key string) string { return "* " + key + "\n" }

// Pin returns the host key that a machine has to show.
func (k Keys) Pin(m Machine) string { return cmp.Or(m.TrustedKey, k.Host.Public()) }

// SavePin gives OpenSSH the host key that a record pins. The caller holds the lock.
func (d Dir) SavePin(m Machine) error {
	keys, err := d.Keys(m.Name)
	if err != nil {
		return err
	}
	return writeFile(d.KnownHostsFile(m.Name), []byte(knownHosts(keys.Pin(m))), 0o600)
}

// Keys reads a machine's keys.
func (d Dir) Keys(name string) (keys Keys, err error) {
	if keys.Client, err = ssh.ReadKeyPair(d.KeyFile(name)); err == nil {
		keys.Host, err = ssh.ReadKeyPair(d.hostKeyFile(name))
	}
	if err != nil {
		return Keys{}, fmt.Errorf("reading its keys: %w", err)
	}
	if old, err := ssh.ReadKeyPair(d.savedKeyFile(name)); err == nil {
		keys.Saved = &old
	}
	return keys, nil
}

// SaveSSHConfig stores the configuration with which `mctl ssh` runs OpenSSH,
// and returns its path. It needs no lock.
func (d Dir) SaveSSHConfig(name, config string) (string, error) {
	path := d.machineFile(name, "ssh_config")
	return path, writeFile(path, []byte(config), 0o600)
}
