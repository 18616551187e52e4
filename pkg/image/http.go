package image

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"

	"mctl/pkg/debuglog"
	"mctl/pkg/image/ref"
)

const (
	maxTries     = 5 // consecutive tries without progress
	maxRedirects = 10
	maxPause     = time.Minute
	// maxDocument bounds catalogs, listings and checksum files, which are read whole.
	maxDocument = 16 << 20
)

// web holds the store's HTTP settings.
type web struct {
	transport              *http.Transport
	firstPause, stallLimit time.Duration
}

func newWeb() web {
	// A file's checksum is of its own bytes, so the transport must not unpack them.
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableCompression: true, DisableKeepAlives: true}
	return web{transport: transport, firstPause: time.Second, stallLimit: time.Minute}
}

// An address is a URL and the Authorization header for its server.
type address struct {
	*url.URL
	authorization string
}

func parseAddress(text string) (address, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return address{}, errors.New("it is not an http or https URL")
	}
	return address{URL: parsed}.follow(parsed), nil
}

// follow resolves a link against a. Credentials are kept only for the same server.
func (a address) follow(link *url.URL) address {
	next := address{URL: a.ResolveReference(link)}
	if next.User != nil {
		password, _ := next.User.Password()
		next.authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(next.User.Username()+":"+password))
	} else if sameServer(a.URL, next.URL) {
		next.authorization = a.authorization
	}
	return next
}

func (a address) join(elem ...string) address { return address{a.JoinPath(elem...), a.authorization} }

func (a address) String() string { return ref.Redact(a.URL) }

func sameServer(a, b *url.URL) bool { return a.Scheme == b.Scheme && a.Host == b.Host }

// A temporaryError is a failure that is worth retrying.
type temporaryError struct {
	error
	wait time.Duration // from Retry-After
}

func (p temporaryError) Unwrap() error { return p.error }

// A statusError is an unexpected HTTP status.
type statusError int

func (r statusError) Error() string {
	advice := map[statusError]string{
		http.StatusUnauthorized:      ": check the user and password, or the token",
		http.StatusForbidden:         ": check that you may read it, and that the link has not expired",
		http.StatusNotFound:          ": check the address",
		http.StatusProxyAuthRequired: ": check the user and password in HTTPS_PROXY or HTTP_PROXY",
	}
	return fmt.Sprintf("the server answered %d %s%s", int(r), http.StatusText(int(r)), advice[r])
}

func responseError(response *http.Response) error {
	code := response.StatusCode
	if code < 500 && code != http.StatusRequestTimeout && code != http.StatusTooManyRequests {
		return statusError(code)
	}
	seconds, _ := strconv.ParseInt(response.Header.Get("Retry-After"), 10, 32)
	return temporaryError{statusError(code), time.Duration(seconds) * time.Second}
}

var errInsecure = errors.New("it redirects from https to http, where anyone on the way could change it: pin it with `checksum`, or use another address")

// get makes one request and passes the response to read. verified means that the content will be
// checked against a checksum, so a redirect from https to http is allowed.
func (w web) get(ctx context.Context, from address, header http.Header, verified bool, read func(*http.Response) error) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	stalled := time.AfterFunc(w.stallLimit, func() { abort(fmt.Errorf("the server sent nothing for %s", w.stallLimit)) })
	defer stalled.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, from.URL.String(), nil)
	if err != nil {
		return errors.New("the URL is malformed")
	}
	request.Header = header
	header.Set("User-Agent", "mctl")
	header.Set("Accept", "application/json, */*;q=0.9") // servers of boxes have a page for people at the same address
	if from.authorization != "" {
		header.Set("Authorization", from.authorization)
	}
	var forbidden error
	client := http.Client{Transport: w.transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		next.Header.Del("Referer")
		if !sameServer(from.URL, next.URL) {
			next.Header.Del("Authorization")
		}
		if len(via) > maxRedirects {
			forbidden = errors.New("it redirects without end: check the address")
		} else if from.Scheme == "https" && next.URL.Scheme != "https" && !verified {
			forbidden = errInsecure
		}
		return forbidden
	}}
	started := time.Now()
	response, err := client.Do(request)
	if err != nil {
		err = networkError(err)
		debuglog.Result(ctx, "HTTP", started, err, slog.String("url", from.String()))
		return cmp.Or(forbidden, w.nameProxy(request, err))
	}
	debuglog.Result(ctx, "HTTP", started, nil, slog.String("url", from.String()), slog.Int("status", response.StatusCode))
	defer response.Body.Close()
	response.Body = watchedBody{response.Body, func() { stalled.Reset(w.stallLimit) }}
	if err = read(response); errors.As(err, new(statusError)) {
		return w.nameProxy(response.Request, err)
	}
	return err
}

// nameProxy adds to the failure of a request the proxy that it went through, which may be what has answered.
func (w web) nameProxy(request *http.Request, err error) error {
	if w.transport.Proxy != nil {
		if proxy, _ := w.transport.Proxy(request); proxy != nil {
			return fmt.Errorf("%w (the request went through the proxy %s, which may be at fault; NO_PROXY leaves it out)", err, proxy.Host)
		}
	}
	return err
}

type watchedBody struct {
	io.ReadCloser
	alive func()
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.alive()
	if err != nil && !errors.Is(err, io.EOF) {
		err = networkError(err)
	}
	return n, err
}

func networkError(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err // the wrapper repeats the URL, token and all
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%w: if the server has a CA of its own, name that in SSL_CERT_FILE", err)
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok && lookup.IsNotFound {
		return fmt.Errorf("%w: check the address, and HTTPS_PROXY if you need a proxy", err)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		err = errors.New("the connection was cut off")
	}
	return temporaryError{error: err}
}

// retry repeats a request after a temporary error. The count of tries starts again whenever one gets
// further than all before it.
func (j job) retry(ctx context.Context, from address, try func() (reached int64, err error)) error {
	delays := &backoff.ExponentialBackOff{InitialInterval: j.web.firstPause, RandomizationFactor: 0.3, Multiplier: 2, MaxInterval: maxPause}
	var furthest int64
	var tries int
	var last error
	_, err := backoff.Retry(ctx, func() (reached int64, _ error) {
		reached, last = try()
		tries++
		if reached > furthest {
			furthest, tries = reached, 1
			delays.Reset()
		}
		switch failure, temporary := errors.AsType[temporaryError](last); {
		case !temporary:
			return 0, backoff.Permanent(last)
		case tries == maxTries:
			return 0, backoff.Permanent(fmt.Errorf("%w (tried %d times): check the network, then run the command again", last, tries))
		case failure.wait > 0:
			return 0, &backoff.RetryAfterError{Duration: min(failure.wait, maxPause)}
		}
		return 0, last
	}, backoff.WithBackOff(delays), backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(_ error, pause time.Duration) {
		j.Emit.Notice("%s: %v; trying again in %s", from, last, pause.Round(100*time.Millisecond))
	}))
	return cmp.Or(ctx.Err(), err)
}

// read returns a small file from a server.
func (j job) read(ctx context.Context, from address) (data []byte, err error) {
	err = j.retry(ctx, from, func() (int64, error) {
		const verified = false
		return 0, j.web.get(ctx, from, http.Header{}, verified, func(response *http.Response) (err error) {
			if response.StatusCode != http.StatusOK {
				return responseError(response)
			}
			if data, err = io.ReadAll(io.LimitReader(response.Body, maxDocument+1)); len(data) > maxDocument {
				return errors.New("it is larger than 16 MiB, so not the list that was expected")
			}
			return err
		})
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", from, err)
	}
	return data, nil
}
