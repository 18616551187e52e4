package ssh

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"fmt"
	"os"
	"strings"

	"golang.org/x/crypto/ssh"
)

// A Signer is a private key that can log in.
type Signer = ssh.Signer

// A KeyPair is a private key and its public half.
type KeyPair struct {
	signer Signer
	pem    []byte
}

// NewKeyPair makes an ed25519 key.
func NewKeyPair() (KeyPair, error) {
	_, private, err := ed25519.GenerateKey(nil)
	return keyPairOf(private, err)
}

// NewRSAKeyPair makes an RSA key of 2048 bits, which every current sshd accepts. A
// longer one would take five times as long to make, for each machine.
func NewRSAKeyPair() (KeyPair, error) {
	return keyPairOf(rsa.GenerateKey(rand.Reader, 2048))
}

// NewECDSAKeyPair makes an ECDSA key.
func NewECDSAKeyPair() (KeyPair, error) {
	return keyPairOf(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
}

// keyPairOf takes the results of a GenerateKey.
func keyPairOf(private crypto.Signer, err error) (KeyPair, error) {
	if err != nil {
		return KeyPair{}, err
	}
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return KeyPair{}, err
	}
	signer, err := ssh.NewSignerFromKey(private)
	return KeyPair{signer, pem.EncodeToMemory(block)}, err
}

// ReadKeyPair reads a private key that has no passphrase.
func ReadKeyPair(path string) (KeyPair, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return KeyPair{}, err
	}
	key, err := ParseKeyPair(data)
	if err != nil {
		return KeyPair{}, fmt.Errorf("%s is not a private key without a passphrase: %w", path, err)
	}
	return key, nil
}

// ParseKeyPair reads what Private returns.
func ParseKeyPair(data []byte) (KeyPair, error) {
	signer, err := ssh.ParsePrivateKey(data)
	return KeyPair{signer, data}, err
}

// Signer returns the key for logging in.
func (k KeyPair) Signer() Signer { return k.signer }

// Private returns the private key as its file holds it.
func (k KeyPair) Private() string { return string(k.pem) }

// Public returns the public key as a line of authorized_keys, without newline.
func (k KeyPair) Public() string { return Public(k.signer) }

// Public returns a key's public half as a line of authorized_keys, without newline.
func Public(key Signer) string { return authorizedLine(key.PublicKey()) }

func authorizedLine(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}
