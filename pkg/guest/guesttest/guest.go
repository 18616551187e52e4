// Package guesttest has guests for tests that boot no VM. They answer SSH, and really run commands, hooks, steps,
// copies and syncs, in a sandbox that holds only their own files. They do not run the scripts by which mctl sets a
// guest up, but read their inputs and act as those would.
package guesttest

import (
	"strings"

	"gopkg.in/yaml.v3"
)

// nicsFile has a guest's further NICs, as words of the form MAC=ADDRESS/BITS.
const nicsFile = "/etc/network/interfaces"

// instanceFile has the id under which cloud-init last set the guest up.
const instanceFile = "/var/lib/cloud/instance"

// MailboxFile has what a template's guest has written to its mailbox.
const MailboxFile = "/dev/mailbox"

// HasCloudInit reports whether the files are a cloud image's.
func (f Files) HasCloudInit() bool { return f[cloudInitFile] != "" }

// HasHostKey reports whether sshd can start.
func (f Files) HasHostKey() bool { return f[hostKeyFile] != "" }

// A seed is what the fake reads of cloud-init's three files.
type seed struct {
	InstanceID     string `yaml:"instance-id"`
	User           struct{ Name string }
	AuthorizedKeys []string `yaml:"ssh_authorized_keys"`
	HostKeys       struct {
		Private string `yaml:"ed25519_private"`
	} `yaml:"ssh_keys"`
	Bootcmd   [][]string
	Ethernets map[string]struct {
		Match     struct{ Macaddress string }
		Addresses []string
	}
}

// CloudInit does what cloud-init would at a boot with these seed files.
func (f Files) CloudInit(files map[string][]byte) error {
	var s seed
	for _, text := range files {
		if err := yaml.Unmarshal(text, &s); err != nil {
			return err
		}
	}
	if f[instanceFile] != s.InstanceID {
		f[instanceFile], f[userFile] = s.InstanceID, s.User.Name
		f[authorizedFile], f[hostKeyFile] = strings.Join(s.AuthorizedKeys, "\n"), s.HostKeys.Private
		for _, command := range s.Bootcmd {
			f.SetUp(command[len(command)-1])
		}
	}
	f[nicsFile] = ""
	for _, e := range s.Ethernets {
		for _, address := range e.Addresses {
			f[nicsFile] += e.Match.Macaddress + "=" + address + " "
		}
	}
	return nil
}
