package guest

import (
	"net/netip"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"mctl/pkg/engine"
	"mctl/pkg/model"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
)

func TestEachLetterReseedsAndReplacesTheKeysBeforeItPlugsTheNICsIn(t *testing.T) {
	key, err := ssh.NewKeyPair()
	if err != nil {
		t.Fatal(err)
	}
	g := Guest{Record: state.Machine{Spec: model.Spec{Hostname: "web", User: "mctl"}}, Keys: state.Keys{Client: key, Host: key}}
	order := regexp.MustCompile(`(?s)SEED=(\w{52}).*ioctl\(STDIN, 0x5207.*MACHINE_ID=.*HOST_PRIVATE=.*\nsync\n.*virtio-pci/bind`)
	seeds := map[string]bool{}
	for range 2 {
		text, err := g.CloneScript(state.Machine{})
		match := order.FindSubmatch([]byte(strings.TrimSpace(string(text))))
		if err != nil || match == nil || len(text) != engine.MailboxSize {
			t.Fatalf("%v: %d bytes:\n%s", err, len(text), strings.TrimSpace(string(text)))
		}
		seeds[string(match[1])] = true
	}
	if len(seeds) != 2 {
		t.Error("two letters have one seed")
	}
}

func TestRenamingTurnsATemplatesNetworkConfigurationIntoTheClones(t *testing.T) {
	machine := func(id, mac, address string) state.Machine {
		return state.Machine{Spec: model.Spec{UUID: id, MAC: mac + ":0a", NICs: []model.NIC{{MAC: mac + ":0b", Address: netip.MustParsePrefix(address)}}}}
	}
	template, clone := machine("old-id", "52:aa", "198.18.100.122/24"), machine("new-id", "52:bb", "10.0.0.5/24")
	sed := exec.Command("sed", renaming(template, clone))
	sed.Stdin = strings.NewReader(instanceID(template) + " 52:aa:0a 52:AA:0B 198.18.100.122/24 198x18x100x122\n")
	if got, err := sed.Output(); err != nil || string(got) != instanceID(clone)+" 52:bb:0a 52:BB:0B 10.0.0.5/24 198x18x100x122\n" {
		t.Errorf("got %q, %v", got, err)
	}
}
