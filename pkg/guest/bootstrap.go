package guest

import (
	"context"
	"strings"

	"mctl/pkg/ssh"
)

// bootstrap gives a box its identity, in one connection and one script. It may
// be cut off and repeated until a login with the pinned host key has worked.
func (g Guest) bootstrap(ctx context.Context, connected func()) error {
	if g.Record.Image.Native {
		return g.bootstrapNative(ctx)
	}
	keys := append([]ssh.Signer{}, g.SharedKeys...)
	client, err := g.login(ctx, ssh.Login{User: g.Record.User, Keys: append(keys, g.Keys.Client.Signer())})
	if err != nil {
		return err
	}
	defer client.Close()
	connected()
	replaceKeys, err := g.keys()
	if err != nil {
		return err
	}
	// The login shell expands $HOME before sudo changes it. Without the sync, a
	// power cut could leave mctl trusting keys that the disk never got.
	_, err = g.run(ctx, client, AsRoot(g.Record.User, `sh -s "$HOME"`), script("LOGIN_HOME=$1\n", g.firstSetUp(replaceKeys), "sync\n"))
	return err
}

// firstSetUp returns the text that sets up a new guest which has no seed.
func (g Guest) firstSetUp(replaceKeys part) string {
	// A cloud-init that is too far to be given more work has also left ssh_pwauth behind.
	return g.passwordsAfterCloudInit() + "KEYS_FOLLOW=yes\n" + g.stale(nil) + replaceKeys.text()
}

// otherHostKeys are those that every sshd has beside its ed25519 key, and that
// playbooks read from Ansible's facts. mctl neither pins nor keeps them. They are made
// here because an emulated guest would take many seconds over the RSA key.
type otherHostKeys struct{ rsa, ecdsa ssh.KeyPair }

func newOtherHostKeys() (keys otherHostKeys, err error) {
	if keys.rsa, err = ssh.NewRSAKeyPair(); err != nil {
		return keys, err
	}
	keys.ecdsa, err = ssh.NewECDSAKeyPair()
	return keys, err
}

func (g Guest) keys() (part, error) {
	others, err := newOtherHostKeys()
	if err != nil {
		return part{}, err
	}
	// The comment finds Vagrant's own keys also in a box that brings another.
	shared := []string{"vagrant insecure public key"}
	for _, key := range g.SharedKeys {
		shared = append(shared, ssh.Public(key))
	}
	return newPart("keys", "LOGIN_USER", g.Record.User, "CLIENT_PUBLIC", g.Keys.Client.Public(), "SHARED", strings.Join(shared, "\n"),
		"HOST_PRIVATE", g.Keys.Host.Private(), "HOST_PUBLIC", g.Keys.Host.Public(),
		"RSA_PRIVATE", others.rsa.Private(), "RSA_PUBLIC", others.rsa.Public(),
		"ECDSA_PRIVATE", others.ecdsa.Private(), "ECDSA_PUBLIC", others.ecdsa.Public()), nil
}
