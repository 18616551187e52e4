package incus

import (
	"testing"

	"mctl/pkg/engine/incus/api"
)

const (
	userDataWithKeys = "#cloud-config\nuser:\n    name: \"no\"\nssh_keys:\n    ed25519_private: |\n        SECRET\nssh_deletekeys: true\nruncmd: [echo ssh_keys]\n"
	userDataWithout  = "#cloud-config\nuser:\n    name: \"no\"\nssh_deletekeys: false\nruncmd: [echo ssh_keys]\n"
	metaData         = "instance-id: 6f1c2a34\n"
)

func TestHostKeysGoOnlyWhereTheInstanceIDStays(t *testing.T) {
	for meta, want := range map[string]string{metaData: userDataWithout, "": userDataWithKeys} {
		s := api.Settings{Config: api.Config{userDataKey: userDataWithKeys, metaDataKey: meta}}
		if removeHostKeys(&s); s.Config[userDataKey] != want {
			t.Errorf("with the meta data %q, got:\n%s", meta, s.Config[userDataKey])
		}
	}
}

func TestAColdStartGivesHostKeysOnlyToAGuestThatMayLackThem(t *testing.T) {
	for _, had := range []string{userDataWithKeys, userDataWithout} {
		s := api.Settings{Config: api.Config{userDataKey: had, metaDataKey: metaData}}
		apply(&s, api.Settings{Config: api.Config{userDataKey: userDataWithKeys, metaDataKey: metaData}}, false)
		if s.Config[userDataKey] != had {
			t.Errorf("it had:\n%s\nand got:\n%s", had, s.Config[userDataKey])
		}
	}
}

func TestOnlyAnIncusBefore604LacksABIOS(t *testing.T) {
	for version, want := range map[string]bool{"0.7": true, "6.0.0": true, "6.0.3": true, "6.0.4": false, "6.0.10": false, "7.0.2": false} {
		if lacksBIOS(version) != want {
			t.Errorf("%s: got %t", version, !want)
		}
	}
}
