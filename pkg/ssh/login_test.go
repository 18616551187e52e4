package ssh_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"mctl/pkg/ssh"
	"mctl/pkg/ssh/sshtest"
)

// opensshDefaults returns the algorithms of a kind that this host's OpenSSH offers unasked.
func opensshDefaults(t *testing.T, setting string) []string {
	out, err := exec.Command("ssh", "-F", "/dev/null", "-G", "guest").Output()
	_, rest, found := strings.Cut(string(out), "\n"+strings.ToLower(setting)+" ")
	if err != nil || !found {
		t.Fatalf("ssh -G: %v\n%s", err, out)
	}
	list, _, _ := strings.Cut(rest, "\n")
	return strings.Split(list, ",")
}

func TestEachDefaultAlgorithmOfOpenSSHWorksOrIsNamedAsLacking(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts an sshd for each algorithm")
	}
	lacking := func(name string) bool {
		return strings.HasPrefix(name, "sntrup") || strings.Contains(name, "group18") || strings.HasPrefix(name, "umac") || strings.HasPrefix(name, "hmac-sha1-etm")
	}
	for _, setting := range []string{"KexAlgorithms", "Ciphers", "MACs"} {
		for _, name := range opensshDefaults(t, setting) {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				// With the other ciphers, no MAC is negotiated.
				client, err := sshtest.New(t, setting+" "+name, "Ciphers aes128-ctr").Login(t.Context())
				if err == nil {
					defer client.Close()
					_, err = client.Output(t.Context(), "true", "")
				}
				named := errors.Is(err, ssh.ErrIncompatible) && strings.Contains(err.Error(), "allows only "+name+", and mctl needs one of ")
				if err != nil && (!named || !lacking(name)) {
					t.Error(err)
				}
			})
		}
	}
}

func TestAHardenedSSHDThatKeepsMctlOutIsToldFromOneThatIsNotUpYet(t *testing.T) {
	for _, c := range []struct {
		settings string
		want     error
		says     string
	}{
		{"PubkeyAuthentication no", ssh.ErrIncompatible, "takes no key"},
		{"AuthenticationMethods publickey,password", ssh.ErrIncompatible, "after the key, its AuthenticationMethods asks for password"},
		{"MaxSessions 0", ssh.ErrIncompatible, "MaxSessions"},
		{"AllowUsers somebody-else", ssh.ErrDenied, "for user"},
		{"PubkeyAcceptedAlgorithms rsa-sha2-512", ssh.ErrDenied, "for user"},
		{"AllowUsers somebody-else\nMaxAuthTries 1", ssh.ErrTooManyKeys, "MaxAuthTries"},
	} {
		t.Run(c.settings, func(t *testing.T) {
			t.Parallel()
			client, err := sshtest.New(t, c.settings).Login(t.Context())
			if err == nil {
				defer client.Close()
				_, err = client.Output(t.Context(), "true", "")
			}
			if !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.says) || strings.Contains(err.Error(), "handshake") {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestAnSSHDWithoutThePinnedTypeOfHostKeySaysSoAndCanBePinnedAnew(t *testing.T) {
	for algorithm, generate := range map[string]func() (ssh.KeyPair, error){"ecdsa-sha2-nistp256": ssh.NewECDSAKeyPair, "rsa-sha2-256": ssh.NewRSAKeyPair} {
		key, err := generate()
		file := filepath.Join(t.TempDir(), "key")
		if err := errors.Join(err, os.WriteFile(file, []byte(key.Private()), 0o600)); err != nil {
			t.Fatal(err)
		}
		server := sshtest.New(t, fmt.Sprintf("HostKey %q", file), "HostKeyAlgorithms "+algorithm)
		if _, err := server.Login(t.Context()); !errors.Is(err, ssh.ErrHostKey) || !strings.Contains(err.Error(), "none of the type ssh-ed25519") {
			t.Errorf("got %v", err)
		}
		own, err := ssh.ReadKeyPair(server.Endpoint.KeyFile)
		conn, failed := net.Dial("tcp", server.Endpoint.Address())
		if err := errors.Join(err, failed); err != nil {
			t.Fatal(err)
		}
		client, err := ssh.Connect(t.Context(), conn, ssh.Login{User: server.Endpoint.User, Keys: []ssh.Signer{own.Signer()}, Host: key.Public()})
		if err != nil {
			t.Fatal(err)
		}
		client.Close()
	}
}

func TestOneSessionAtATimeIsEnough(t *testing.T) {
	client := sshtest.New(t, "MaxSessions 1").Client()
	for range 50 {
		if _, err := client.Output(t.Context(), "true", ""); err != nil {
			t.Fatal(err)
		}
	}
}
