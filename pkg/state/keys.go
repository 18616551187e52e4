package state

import (
	"cmp"
	"fmt"
	"os"

	"mctl/pkg/ssh"
)

// Keys are one machine's own.
type Keys struct{ Client, Host ssh.KeyPair }

// KeyFile returns the path of a machine's client key.
func (d Dir) KeyFile(name string) string { return d.machineFile(name, "id_ed25519") }

// KnownHostsFile returns the path of a machine's pinned host key.
func (d Dir) KnownHostsFile(name string) string { return d.machineFile(name, "known_hosts") }

func (d Dir) hostKeyFile(name string) string { return d.machineFile(name, "host_ed25519") }

// CreateMachine begins a machine's life: new keys, then its record. Nothing of
// an earlier machine of that name stays.
func (d Dir) CreateMachine(m Machine) error {
	client, err := ssh.NewKeyPair()
	if err != nil {
		return err
	}
	host, err := ssh.NewKeyPair()
	if err != nil {
		return err
	}
	if err := d.RemoveMachine(m.Name); err != nil {
		return err
	}
	if err := os.MkdirAll(d.machineFile(m.Name, ""), 0o700); err != nil {
		return err
	}
	for path, content := range map[string]string{
		d.KeyFile(m.Name):        client.Private(),
		d.hostKeyFile(m.Name):    host.Private(),
		d.KnownHostsFile(m.Name): knownHosts(host.Public()),
	} {
		if err := writeFile(path, []byte(content), 0o600); err != nil {
			return err
		}
	}
	return d.SaveMachine(m)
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
	return keys, nil
}

// SaveSSHConfig stores the configuration with which `mctl ssh` runs OpenSSH,
// and returns its path. It needs no lock.
func (d Dir) SaveSSHConfig(name, config string) (string, error) {
	path := d.machineFile(name, "ssh_config")
	return path, writeFile(path, []byte(config), 0o600)
}
