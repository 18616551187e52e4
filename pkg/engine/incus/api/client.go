// Package api speaks Incus's REST API: calls, background operations and commands in instances.
// It knows nothing of labs.
package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"mctl/pkg/debuglog"
)

// A Target says which daemon to reach, without the help of the environment.
type Target struct {
	// Remote is one in ConfigDir or SharedConfigDir. Without it, or if it is local, Socket is used.
	Remote, ConfigDir, SharedConfigDir, Socket string
	Project                                    string // empty: the remote's
	// Runtime is the folder in which the user's processes tell each other a cluster's addresses. It may be empty.
	Runtime string
}

// A Client makes calls to one project of one daemon. Any goroutine may use it.
type Client struct {
	http    *http.Client
	base    string
	project string
	route   *route // nil for a socket
	health  health
	// Where names the daemon, for messages.
	Where string
}

// New returns a client. It does not connect yet.
func New(t Target) (*Client, error) {
	remote := builtIn["local"]
	if t.Remote != "" {
		var err error
		if remote, err = t.FindRemote(t.Remote); err != nil {
			return nil, err
		}
	}
	transport := &http.Transport{MaxIdleConnsPerHost: 32, TLSHandshakeTimeout: 20 * time.Second}
	c := &Client{http: &http.Client{Transport: transport}, project: cmp.Or(t.Project, remote.Project, "default")}
	if socket, local := strings.CutPrefix(remote.Address, "unix:"); local {
		c.base, c.Where = "http://incus", cmp.Or(strings.TrimPrefix(socket, "//"), t.Socket)
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "unix", c.Where)
		}
		// On its socket Incus accepts nobody else until a new connection has sent something, not even
		// the hooks of its own containers. A pool may open a connection and leave it unused.
		transport.DisableKeepAlives = true
		return c, nil
	}
	c.base, c.Where = strings.TrimSuffix(remote.Address, "/"), remote.Address
	c.route = newRoute(remote.addresses, t.Runtime)
	transport.Proxy, transport.DialContext = http.ProxyFromEnvironment, c.route.dial
	var err error
	transport.TLSClientConfig, err = remote.tlsConfig()
	return c, err
}

// Project returns the name of the project that the calls go to.
func (c *Client) Project() string { return c.project }

// Close drops the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// An Error is Incus's answer to a call that has failed.
type Error struct {
	Status  int // of HTTP; zero for a background operation
	Message string
}

func (e *Error) Error() string { return "Incus: " + e.Message }

// IsNotFound reports whether Incus has no such object.
func IsNotFound(err error) bool {
	failure, answered := errors.AsType[*Error](err)
	return answered && failure.Status == http.StatusNotFound
}

// Says reports whether Incus has failed with these words. It gives most failures one status.
func Says(err error, words string) bool {
	failure, answered := errors.AsType[*Error](err)
	return answered && strings.Contains(failure.Message, words)
}

// A linkError says that a call got no answer.
type linkError struct {
	where string
	err   error
}

func (e *linkError) Error() string { return fmt.Sprintf("Incus at %s: %v", e.where, e.err) }
func (e *linkError) Unwrap() error { return e.err }

// A Path is the address of an object or a list, below /1.0.
type Path struct {
	path  string
	query url.Values
	// etag, if set, makes a change depend on the object being as it was read.
	etag string
}

// At returns the path with these parts.
func At(parts ...string) Path {
	p := Path{path: "/1.0"}
	for _, part := range parts {
		p.path += "/" + url.PathEscape(part)
	}
	return p
}

// With returns the path with a parameter, unless its value is empty.
func (p Path) With(name, value string) Path {
	if value == "" {
		return p
	}
	query := url.Values{name: {value}}
	for other, values := range p.query {
		query[other] = values
	}
	return Path{path: p.path, query: query}
}

// On returns the path as one member of a cluster has it.
func (p Path) On(member string) Path { return p.With("target", member) }

func (c *Client) url(p Path) string {
	return c.base + p.path + "?" + p.With("project", c.project).query.Encode()
}

type envelope struct {
	Type     string          `json:"type"`
	Error    string          `json:"error"`
	Metadata json.RawMessage `json:"metadata"`
}

type answer struct {
	body []byte
	etag string
}

func (c *Client) send(ctx context.Context, method string, p Path, contentType string, body io.Reader) (a answer, err error) {
	defer func(started time.Time) {
		debuglog.Result(ctx, "Incus call", started, err, slog.String("call", method+" "+p.path))
	}(time.Now())
	request, err := http.NewRequestWithContext(ctx, method, c.url(p), body)
	if err != nil {
		return a, err
	}
	request.Header.Set("Content-Type", contentType)
	if p.etag != "" {
		request.Header.Set("If-Match", p.etag)
	}
	response, err := c.http.Do(request)
	if err == nil {
		defer response.Body.Close()
		a.etag = response.Header.Get("ETag")
		a.body, err = io.ReadAll(response.Body)
	}
	if err != nil {
		return a, c.noAnswer(ctx, err)
	}
	if response.StatusCode >= http.StatusBadRequest {
		var failure envelope
		_ = json.Unmarshal(a.body, &failure) // a proxy's answer has only its status
		return answer{}, &Error{response.StatusCode, cmp.Or(failure.Error, response.Status)}
	}
	return a, nil
}

func (c *Client) noAnswer(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err // without the URL, which may hold a websocket's secret
	}
	return &linkError{c.Where, err}
}

func (c *Client) decode(a answer, err error) (e envelope, _ error) {
	if err != nil {
		return e, err
	}
	if err := json.Unmarshal(a.body, &e); err != nil {
		return e, fmt.Errorf("%s does not answer as Incus does: %w", c.Where, err)
	}
	// The wait for an operation sends its status, 200, before it knows the outcome.
	if e.Type == "error" {
		return e, &Error{Message: e.Error}
	}
	return e, nil
}

// Get returns an object.
func Get[Object any](ctx context.Context, c *Client, p Path) (Object, error) {
	object, _, err := getWithETag[Object](ctx, c, p)
	return object, err
}

func getWithETag[Object any](ctx context.Context, c *Client, p Path) (object Object, etag string, _ error) {
	a, err := c.send(ctx, http.MethodGet, p, "", nil)
	e, err := c.decode(a, err)
	if err == nil {
		err = json.Unmarshal(e.Metadata, &object)
	}
	return object, a.etag, err
}

// Update reads an object, changes it, and puts it back if it differs. Incus takes an object only
// whole, so Update begins again if another client has changed it in between.
func Update[Object any](ctx context.Context, c *Client, p Path, change func(*Object) error) error {
	for refused := ""; ; {
		object, etag, err := getWithETag[Object](ctx, c, p)
		if err != nil {
			return err
		}
		before, _ := json.Marshal(object) // it came from JSON
		if err := change(&object); err != nil {
			return err
		}
		if after, _ := json.Marshal(object); bytes.Equal(before, after) {
			return nil
		}
		err = Change(ctx, c, http.MethodPut, Path{p.path, p.query, etag}, object)
		if failure, answered := errors.AsType[*Error](err); !answered || failure.Status != http.StatusPreconditionFailed || etag == refused {
			return err
		}
		refused = etag // a second refusal of the same version is no race
	}
}

// List returns the objects of a list.
func List[Object any](ctx context.Context, c *Client, p Path) ([]Object, error) {
	return Get[[]Object](ctx, c, p.With("recursion", "1"))
}

// Read returns a file, such as a log.
func (c *Client) Read(ctx context.Context, p Path) ([]byte, error) {
	a, err := c.send(ctx, http.MethodGet, p, "", nil)
	return a.body, err
}

// Begin sends a body as JSON. It returns the background operation that this starts, if any.
func Begin[Body any](ctx context.Context, c *Client, method string, p Path, body Body) (Operation, error) {
	text, err := json.Marshal(body)
	if err != nil {
		return Operation{}, err
	}
	return c.Upload(ctx, method, p, "application/json", bytes.NewReader(text))
}

// Upload is Begin for a body of any type.
func (c *Client) Upload(ctx context.Context, method string, p Path, contentType string, body io.Reader) (o Operation, _ error) {
	e, err := c.decode(c.send(ctx, method, p, contentType, body))
	if err == nil && e.Type == "async" {
		err = json.Unmarshal(e.Metadata, &o)
	}
	return o, err
}

// Change is Begin, and waits for the operation.
func Change[Body any](ctx context.Context, c *Client, method string, p Path, body Body) error {
	o, err := Begin(ctx, c, method, p, body)
	if err == nil {
		_, err = c.Wait(ctx, o)
	}
	return err
}

// Delete removes an object, if it is there.
func (c *Client) Delete(ctx context.Context, p Path) error {
	if err := Change(ctx, c, http.MethodDelete, p, struct{}{}); !IsNotFound(err) {
		return err
	}
	return nil
}

// An Operation is work that Incus does in the background.
type Operation struct {
	ID         string `json:"id"`
	StatusCode int    `json:"status_code"`
	Err        string `json:"err"`
	Metadata   struct {
		Fingerprint string            `json:"fingerprint"` // of a new image
		Secrets     map[string]string `json:"fds"`         // of a command's websockets
		Return      int               `json:"return"`      // its exit status
	} `json:"metadata"`
}

// operationLost is the message for an operation that has gone with its daemon.
const operationLost = "the operation was lost"

// Wait returns an operation once it has ended, and its error.
func (c *Client) Wait(ctx context.Context, o Operation) (_ Operation, err error) {
	// Incus's status codes below 200 are those of work that goes on.
	for o.ID != "" && o.StatusCode < http.StatusOK {
		if o, err = Get[Operation](ctx, c, At("operations", o.ID, "wait")); IsNotFound(err) {
			return o, &Error{Message: operationLost}
		} else if err != nil {
			return o, err
		}
	}
	if o.StatusCode > http.StatusOK {
		return o, &Error{Message: cmp.Or(o.Err, "the operation was cancelled")}
	}
	return o, nil
}

// NameIn returns the name of the object at an address that Incus has given.
func NameIn(address string) string {
	address, _, _ = strings.Cut(address, "?")
	name, _ := url.PathUnescape(address[strings.LastIndex(address, "/")+1:])
	return name
}
