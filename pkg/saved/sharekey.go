package saved

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"mctl/pkg/usage"
)

// KeyVariable holds the text that encrypts and authenticates the labs that leave a host.
const KeyVariable = "MCTL_SHARE_KEY"

const (
	shortestKey = 32
	makeAKey    = "make one with `openssl rand -hex 32`, and give the same to all who share the lab"
	// workFactor is age's least. Stretching protects a passphrase that can be guessed, and would cost a second for each blob.
	workFactor = 1
	// window bounds the memory of packing and unpacking a blob.
	window = 4 << 20
)

// ErrNoKey says that the user has given no key, and has not asked for labs without one.
var ErrNoKey = errors.New("a saved lab holds the guests' secrets, and " + KeyVariable + " is not set: " + makeAKey + ", or pass --unencrypted")

var errWrongKey = errors.New("it was saved with another " + KeyVariable)

// A shareKey is empty for labs that are not encrypted.
type shareKey string

func readKey(getenv func(string) string, unencrypted bool) (shareKey, error) {
	switch text := strings.TrimSpace(getenv(KeyVariable)); {
	case unencrypted:
		return "", nil
	case text == "":
		return "", usage.Wrap(ErrNoKey)
	case len(text) < shortestKey:
		return "", usage.Errorf("%s has to be at least %d random characters: %s", KeyVariable, shortestKey, makeAKey)
	default:
		return shareKey(text), nil
	}
}

// hash returns one that tells nothing of its input to those who lack the key.
func (k shareKey) hash() hash.Hash { return hmac.New(sha256.New, []byte(k)) }

// name returns that many digits of the keyed hash of some texts.
func (k shareKey) name(digits int, parts ...string) string {
	sum := k.hash()
	fmt.Fprintf(sum, "%q", parts)
	return hex.EncodeToString(sum.Sum(nil))[:digits]
}

// pack compresses and encrypts.
func (k shareKey) pack(to io.Writer, plain io.Reader) error {
	finish := func() error { return nil }
	if k != "" {
		recipient, err := age.NewScryptRecipient(string(k))
		if err != nil {
			return err
		}
		recipient.SetWorkFactor(workFactor)
		encrypted, err := age.Encrypt(to, recipient)
		if err != nil {
			return err
		}
		to, finish = encrypted, encrypted.Close
	}
	compressed, err := zstd.NewWriter(to, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window), zstd.WithLowerEncoderMem(true))
	if err != nil {
		return err
	}
	_, err = io.Copy(compressed, plain)
	return cmp.Or(err, compressed.Close(), finish())
}

// unpack is the reverse of pack. Its reader fails where the bytes are not those that a holder of the key has packed.
func (k shareKey) unpack(packed io.Reader) (io.ReadCloser, error) {
	if k != "" {
		identity, err := age.NewScryptIdentity(string(k))
		if err != nil {
			return nil, err
		}
		identity.SetMaxWorkFactor(workFactor)
		if packed, err = age.Decrypt(packed, identity); errors.As(err, new(*age.NoIdentityMatchError)) {
			return nil, errWrongKey
		} else if err != nil {
			return nil, err
		}
	}
	plain, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
	if err != nil {
		return nil, err
	}
	return plain.IOReadCloser(), nil
}
