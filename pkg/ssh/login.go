package ssh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

// An emulated guest on a busy host can take this long, and giving up sooner
// would only make it begin again.
const handshakeTimeout = time.Minute

// The reasons why a login can fail.
var (
	ErrNoAnswer = errors.New("no answer")
	// ErrNoGreeting is the ErrNoAnswer of a guest whose kernel has accepted the connection.
	ErrNoGreeting = fmt.Errorf("%w from its sshd", ErrNoAnswer)
	ErrHostKey    = errors.New("it shows another host key than the pinned one")
	// ErrIncompatible says that no login can work until the settings of sshd change.
	ErrIncompatible = errors.New("mctl cannot use its sshd")
	ErrDenied       = errors.New("it refuses the key")
	// These two come with ErrDenied.
	ErrTooManyKeys = errors.New("its MaxAuthTries is used up")
	ErrBooting     = errors.New("it is still booting")
)

// A Login says who logs in, and to whom.
type Login struct {
	User string
	Keys []Signer
	// Host is the pinned host key, as Public gives it. Empty accepts any: that is only for the
	// first contact with a box, which cannot have its own yet, and for `mctl trust`.
	Host string
	// WhyDead, if set, is called once the guest has been silent for Silence. It returns why the
	// connection is to be given up, or nil when ctx ends, as it does when the guest speaks again.
	WhyDead func(ctx context.Context) error
	Silence time.Duration
}

// keyExchanges has those that OpenSSH offers by default and the library has. The cheapest for the
// guest come first.
var keyExchanges = []string{
	ssh.KeyExchangeCurve25519, ssh.KeyExchangeECDHP256, ssh.KeyExchangeMLKEM768X25519, ssh.KeyExchangeECDHP384,
	ssh.KeyExchangeECDHP521, ssh.KeyExchangeDH14SHA256, ssh.KeyExchangeDH16SHA512, ssh.KeyExchangeDHGEXSHA256,
}

// hostKeyAlgorithms puts those of the pinned key first. The others are offered so that a guest
// which has lost that kind of key is reported as showing another.
func hostKeyAlgorithms(pinned string) []string {
	all := []string{ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
	kind, _, _ := strings.Cut(pinned, " ")
	switch kind {
	case "", ssh.KeyAlgoED25519:
		return all
	case ssh.KeyAlgoRSA:
		return append([]string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}, all...)
	}
	return append([]string{kind}, all...)
}

// A handshake is what one attempt to log in has seen.
type handshake struct {
	Login
	shown  atomic.Pointer[ssh.PublicKey]
	banner string // the last
}

// Connect logs in over conn, which it then owns.
func Connect(ctx context.Context, conn net.Conn, login Login) (*Client, error) {
	h := &handshake{Login: login}
	config := &ssh.ClientConfig{
		User:              login.User,
		Auth:              []ssh.AuthMethod{ssh.PublicKeys(login.Keys...)},
		AuthCallback:      checkMethods,
		Config:            ssh.Config{KeyExchanges: keyExchanges},
		HostKeyAlgorithms: hostKeyAlgorithms(login.Host),
		HostKeyCallback:   h.checkHostKey,
		BannerCallback:    func(text string) error { h.banner = text; return nil },
	}
	ctx, cancel := context.WithTimeoutCause(ctx, handshakeTimeout, errors.New("it does not finish the handshake"))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	counted := &countingConn{Conn: conn}
	transport, channels, requests, err := ssh.NewClientConn(counted, conn.RemoteAddr().String(), config)
	if !stop() {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return nil, h.explain(err)
	}
	c := &Client{conn: ssh.NewClient(transport, channels, requests), hostKey: *h.shown.Load()}
	go c.keepAlive(counted, login)
	return c, nil
}

func (h *handshake) checkHostKey(_ string, _ net.Addr, key ssh.PublicKey) error {
	switch kind, _, _ := strings.Cut(h.Host, " "); {
	case h.Host == "" || authorizedLine(key) == h.Host:
		h.shown.Store(&key)
		return nil
	case key.Type() != kind:
		return fmt.Errorf("%w, and offers none of the type %s", ErrHostKey, kind)
	}
	return ErrHostKey
}

// checkMethods ends a login for which a key is not enough.
func checkMethods(auth *ssh.ClientAuthContext) (ssh.AuthMethod, error) {
	methods := strings.Join(auth.AllowedMethods, " or ")
	switch {
	case len(auth.PartialSuccessMethods) > 0:
		return nil, fmt.Errorf("%w: after the key, its AuthenticationMethods asks for %s", ErrIncompatible, methods)
	case !slices.Contains(auth.AllowedMethods, "publickey"):
		return nil, fmt.Errorf("%w: it takes no key, by its PubkeyAuthentication or AuthenticationMethods", ErrIncompatible)
	}
	return nil, nil //nolint:nilnil // which has the library go on with the keys
}

// explain turns the library's error into one of the reasons why a login can fail.
func (h *handshake) explain(err error) error {
	if mismatch, found := errors.AsType[*ssh.AlgorithmNegotiationError](err); found {
		return fmt.Errorf("%w: as the %s it allows only %s, and mctl needs one of %s", ErrIncompatible, algorithmKind(mismatch.What),
			algorithmList(mismatch.RequestedAlgorithms), algorithmList(mismatch.SupportedAlgorithms))
	}
	if errors.Is(err, ErrHostKey) || errors.Is(err, ErrIncompatible) {
		return errors.Unwrap(err) // without the library's prefix
	} else if h.shown.Load() == nil {
		return err
	}
	// When PAM objects, sshd hangs up rather than saying no. It first shows pam_nologin's text.
	denied := fmt.Errorf("%w for user %s", ErrDenied, h.User)
	switch {
	case strings.Contains(err.Error(), "Too many authentication failures"):
		return fmt.Errorf("%w: %w", denied, ErrTooManyKeys)
	case strings.Contains(h.banner, "boot"):
		return fmt.Errorf("%w: %w", denied, ErrBooting)
	}
	return denied
}

func algorithmKind(what string) string {
	return strings.TrimPrefix(strings.TrimPrefix(what, "client to server "), "server to client ")
}

// algorithmList leaves out repeats, and the names that only announce an extension.
func algorithmList(names []string) string {
	var kept []string
	for _, name := range names {
		if !strings.HasPrefix(name, "ext-info-") && !strings.HasPrefix(name, "kex-strict-") && !slices.Contains(kept, name) {
			kept = append(kept, name)
		}
	}
	return strings.Join(kept, ", ")
}
