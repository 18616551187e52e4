package image

import (
	"bytes"
	"context"
	"crypto/sha512"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"mctl/pkg/event"
	"mctl/pkg/image/ref"
)

// A server serves files on loopback, and notes what it is asked.
type server struct {
	*httptest.Server
	mu       sync.Mutex
	files    map[string][]byte
	requests []*http.Request
	// fault may answer the nth request itself.
	fault func(n int, w http.ResponseWriter, r *http.Request) bool
}

func serve(t *testing.T, files map[string][]byte) *server {
	s := &server{files: files}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.requests = append(s.requests, r)
	n, fault := len(s.requests), s.fault
	data, found := s.files[r.URL.Path]
	s.mu.Unlock()
	w.Header().Set("ETag", `"`+hashOf(data)+`"`)
	switch {
	case fault != nil && fault(n, w, r):
	case found:
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	default:
		http.NotFound(w, r)
	}
}

func (s *server) set(path string, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[path] = data
}

// seen returns a header of each request so far.
func (s *server) seen(header string) (values []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.requests {
		values = append(values, r.Header.Get(header))
	}
	return values
}

func (s *server) wantRanges(t *testing.T, want ...string) {
	t.Helper()
	if got := s.seen("Range"); !slices.Equal(got, want) {
		t.Errorf("the requests asked for %q, want %q", got, want)
	}
}

// sendHalf promises all of data.
func sendHalf(w http.ResponseWriter, data []byte) bool {
	w.Header().Set("Content-Length", fmt.Sprint(len(data)))
	_, _ = w.Write(data[:len(data)/2])
	return http.NewResponseController(w).Flush() == nil
}

// request keeps the default servers out of reach: no URL can be made of "none".
func request(t *testing.T, text string, env map[string]string) Request {
	t.Helper()
	r, err := ref.Parse(text)
	check(t, err)
	return Request{Ref: r, Emit: func(event.Event) {}, Getenv: func(name string) string {
		if value, set := env[name]; set || name != "VAGRANT_SERVER_URL" && name != "MCTL_IMAGE_MIRROR" {
			return value
		}
		return "none"
	}}
}

func ask(t *testing.T, s *Store, text string, env map[string]string) error {
	t.Helper()
	image, err := s.Resolve(t.Context(), request(t, text, env))
	image.Release()
	return err
}

func mustAsk(t *testing.T, s *Store, text string, env map[string]string) Image {
	t.Helper()
	image, err := s.Resolve(t.Context(), request(t, text, env))
	check(t, err)
	image.Release()
	return image
}

func pinned(t *testing.T, s *Store, text, pin string) (Image, error) {
	t.Helper()
	r := request(t, text, nil)
	r.Pin, _ = ref.ParseChecksum(pin)
	return s.Resolve(t.Context(), r)
}

func wantDisk(t *testing.T, image Image, disk []byte) {
	t.Helper()
	if !bytes.Equal(contentOf(t, image), disk) {
		t.Errorf("%+v is another disk", image)
	}
}

func sha512Of(data []byte) string { return fmt.Sprintf("%x", sha512.Sum512(data)) }

func TestAURLIsDownloadedOnceAndThenNeedsNoNetwork(t *testing.T) {
	t.Parallel()
	s, disk := newTestStore(t), rawDisk(1<<20)
	web := serve(t, map[string][]byte{"/a": disk})
	r, last := request(t, web.URL+"/a", nil), make(chan event.Event, 8)
	r.Emit = func(e event.Event) {
		if e.Kind == event.Progress && e.Done == e.Total {
			last <- e
		}
	}
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			if _, err := s.Resolve(t.Context(), r); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	web.Close()
	wantDisk(t, mustAsk(t, s, web.URL+"/a", nil), disk)
	web.wantRanges(t, "")
	if len(last) != 1 || (<-last).Total != 1<<20 {
		t.Error("the end of the download was not reported once, with its size")
	}
}

func TestADownloadGoesOnAfterFaultsThatPass(t *testing.T) {
	t.Parallel()
	s, disk := newTestStore(t), rawDisk(1<<20)
	s.web.stallLimit = 2 * time.Second
	web := serve(t, map[string][]byte{"/a": disk})
	web.fault = func(n int, w http.ResponseWriter, r *http.Request) bool {
		switch n {
		case 1, 3:
			w.WriteHeader(map[int]int{1: 503, 3: 429}[n])
		case 2:
			sendHalf(w, disk)
		case 4:
			<-r.Context().Done()
		}
		return n <= 4
	}
	wantDisk(t, mustAsk(t, s, web.URL+"/a", nil), disk)
	web.wantRanges(t, "", "", "bytes=524288-", "bytes=524288-", "bytes=524288-")
}

func TestPiecesOfDifferentFilesAreNeverJoined(t *testing.T) {
	t.Parallel()
	old, current := rawDisk(1<<20), patched(rawDisk(1<<20), 0, "new")
	for name, c := range map[string]struct {
		tag, pin string
		careless bool
	}{
		"by If-Range":            {tag: `"old"`},
		"if If-Range is ignored": {tag: `"old"`, careless: true},
		"without a validator":    {tag: `W/"weak"`},
		"by the checksum":        {tag: `"old"`, pin: hashOf(current)},
	} {
		t.Run(name, func(t *testing.T) {
			web := serve(t, map[string][]byte{"/a": current})
			web.fault = func(n int, w http.ResponseWriter, r *http.Request) bool {
				if c.careless {
					r.Header.Del("If-Range")
				}
				if n == 1 {
					w.Header().Set("ETag", c.tag)
				}
				return n == 1 && sendHalf(w, old)
			}
			image, err := pinned(t, newTestStore(t), web.URL+"/a", c.pin)
			check(t, err)
			wantDisk(t, image, current)
		})
	}
}

func TestWhatArrivedOutlastsTheLastRetry(t *testing.T) {
	t.Parallel()
	s, disk := newTestStore(t), rawDisk(1<<20)
	web := serve(t, map[string][]byte{"/a": disk})
	web.fault = func(n int, w http.ResponseWriter, _ *http.Request) bool {
		if n == 1 {
			sendHalf(w, disk)
		} else if n <= maxTries {
			w.WriteHeader(http.StatusBadGateway)
		}
		return n <= maxTries
	}
	wantError(t, ask(t, s, web.URL+"/a", nil), "502 Bad Gateway", "tried 5 times")
	if space := s.Sweep(true); space < 1<<19 {
		t.Errorf("%d bytes are left to prune", space)
	}
	wantDisk(t, mustAsk(t, s, web.URL+"/a", nil), disk)
	web.wantRanges(t, append([]string{""}, slices.Repeat([]string{"bytes=524288-"}, maxTries)...)...)
}

func TestWhatArrivedOutlastsARefusal(t *testing.T) {
	t.Parallel()
	untrusted := httptest.NewTLSServer(http.NotFoundHandler())
	defer untrusted.Close()
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	for want, refuse := range map[string]http.HandlerFunc{
		"401 Unauthorized": status(401), "403 Forbidden": status(403), "407 Proxy": status(407),
		"SSL_CERT_FILE": http.RedirectHandler(untrusted.URL, http.StatusFound).ServeHTTP,
		"HTML page":     func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<!DOCTYPE html><h1>Sign in</h1>") },
	} {
		s, disk := newTestStore(t), rawDisk(1<<20)
		web := serve(t, map[string][]byte{"/a": disk})
		web.fault = func(n int, w http.ResponseWriter, r *http.Request) bool {
			if n == 2 {
				refuse(w, r)
			}
			return n == 2 || n == 1 && sendHalf(w, disk)
		}
		wantError(t, ask(t, s, web.URL+"/a", nil), want)
		wantDisk(t, mustAsk(t, s, web.URL+"/a", nil), disk)
		web.wantRanges(t, "", "bytes=524288-", "bytes=524288-")
	}
}

func TestADownloadThatWasInterruptedAtItsEndIsNotRepeated(t *testing.T) {
	t.Parallel()
	s, box := newTestStore(t), tarOf(t, v1Box(rawDisk(1<<20))...)
	web := serve(t, map[string][]byte{"/a": box})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r := request(t, web.URL+"/a", nil)
	r.Emit = func(e event.Event) {
		if strings.HasPrefix(e.Name, "unpacking") {
			cancel()
		}
	}
	if _, err := s.Resolve(ctx, r); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	wantDisk(t, mustAsk(t, s, web.URL+"/a", nil), rawDisk(1<<20))
	web.wantRanges(t, "", fmt.Sprintf("bytes=%d-", len(box)))
}

func TestBadDownloadsEachGetTheirOwnErrorAndLeaveNothing(t *testing.T) {
	t.Parallel()
	disk := tinyQcow2()
	box := gzipOf(t, tarOf(t, v1Box(rawDisk(64<<10))...))
	web := serve(t, map[string][]byte{
		"/disk": disk, "/cut": box[:len(box)/2], "/page": []byte("<!DOCTYPE html><h1>Sign in</h1>"), "/empty": {},
		"/vbox":    tarOf(t, file("metadata.json", `{"provider": "virtualbox"}`)),
		"/outside": tarOf(t, v1Box(disk, file("../x", ""))...), "/json": []byte(`{"error": "gone"}`),
		"/backed": patched(patched(disk, 8, "\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x04"), 256, "base"),
	})
	web.fault = func(_ int, w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/loop" {
			http.Redirect(w, r, "/loop", http.StatusFound)
		}
		return r.URL.Path == "/loop"
	}
	for _, c := range [][3]string{
		{"/disk", hashOf(nil), "and the file has sha256:" + hashOf(disk)},
		{"/disk", sha512Of(nil), "and the file has sha512:" + sha512Of(disk)},
		{"/disk@1.2", "", "has no versions"},
		{"/cut", "", "cut off"},
		{"/page", hashOf(disk), "HTML page"},
		{"/empty", "", "is empty"},
		{"/vbox", "", "without a box.ovf"},
		{"/outside", "", "leaves the box's folder"},
		{"/backed", "", "backing file"},
		{"/json", "", "lists no version"},
		{"/missing", "", "404 Not Found"},
		{"/loop", "", "redirects without end"},
	} {
		s := newTestStore(t)
		_, err := pinned(t, s, web.URL+c[0], c[1])
		wantError(t, err, "image "+web.URL+c[0]+": ", c[2])
		wantNothingStored(t, s)
	}
}

func TestCredentialsReachOnlyTheirServerAndAreNotRecorded(t *testing.T) {
	t.Parallel()
	s, cdn, front := newTestStore(t), serve(t, map[string][]byte{"/a": tinyQcow2()}), serve(t, nil)
	front.fault = func(_ int, w http.ResponseWriter, r *http.Request) bool {
		http.Redirect(w, r, cdn.URL+r.URL.Path+"?signature=secret", http.StatusFound)
		return true
	}
	private := strings.Replace(front.URL, "://", "://me:secret@", 1)
	mustAsk(t, s, private+"/a?token=secret", nil)
	if front.seen("Authorization")[0] != "Basic bWU6c2VjcmV0" || cdn.seen("Authorization")[0]+cdn.seen("Referer")[0] != "" {
		t.Errorf("the servers saw %q, %q and %q", front.seen("Authorization"), cdn.seen("Authorization"), cdn.seen("Referer"))
	}
	cdn.Close()
	err := ask(t, s, private+"/b?token=secret", nil)
	wantError(t, err, "connection refused")
	if shown := fmt.Sprintf("%v %#v", err, s.names()); strings.Contains(shown, "secret") {
		t.Error(shown)
	}
}

func TestHTTPSIsLeftOnlyForAFileThatIsChecked(t *testing.T) {
	t.Parallel()
	s, plain := newTestStore(t), serve(t, map[string][]byte{"/a": tinyQcow2()})
	secure := httptest.NewTLSServer(http.RedirectHandler(plain.URL+"/a", http.StatusFound))
	defer secure.Close()
	wantError(t, ask(t, s, secure.URL, nil), "SSL_CERT_FILE")
	s.web.transport.TLSClientConfig = secure.Client().Transport.(*http.Transport).TLSClientConfig
	wantError(t, ask(t, s, secure.URL, nil), "from https to http")
	_, err := pinned(t, s, secure.URL, hashOf(tinyQcow2()))
	check(t, err)
}

func TestAPinnedImageSurvivesANewerOneOfItsName(t *testing.T) {
	t.Parallel()
	s, old, newer := newTestStore(t), rawDisk(512), rawDisk(1024)
	web := serve(t, map[string][]byte{"/a": old})
	mustAsk(t, s, web.URL+"/a", nil)
	web.set("/a", newer)
	wantDisk(t, mustAsk(t, s, web.URL+"/a", nil), old)
	r := request(t, web.URL+"/a", nil)
	r.Refresh = true
	_, err := s.Add(t.Context(), "", r)
	check(t, err)
	web.Close()
	for pin, want := range map[string][]byte{"": newer, hashOf(old): old, sha512Of(old): old} {
		image, err := pinned(t, s, web.URL+"/a", pin)
		check(t, err)
		wantDisk(t, image, want)
	}
}

func TestALocalFileIsHeldToItsPin(t *testing.T) {
	t.Parallel()
	s, box := newTestStore(t), tarOf(t, v1Box(tinyQcow2())...)
	path := putImage(t, box)
	_, err := pinned(t, s, path, hashOf(nil))
	wantError(t, err, "pinned to sha256:"+hashOf(nil), "the file has sha256:"+hashOf(box))
	wantNothingStored(t, s)
	_, err = pinned(t, s, path, sha512Of(box))
	check(t, err)
}

func TestAnAddedImageOutlivesItsFileAndIsReplacedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	s, path := newTestStore(t), putImage(t, rawDisk(512))
	r := request(t, path, nil)
	for range 2 {
		_, err := s.Add(t.Context(), "golden", r)
		check(t, err)
	}
	put(t, path, rawDisk(1024))
	_, err := s.Add(t.Context(), "golden", r)
	wantError(t, err, "taken by another image")
	wantDisk(t, mustAsk(t, s, "golden", nil), rawDisk(512))
	r.Refresh = true
	_, err = s.Add(t.Context(), "golden", r)
	check(t, errors.Join(err, os.Remove(path)))
	_, err = pinned(t, s, "golden", hashOf(rawDisk(512)))
	wantError(t, err, "checksum is wrong")

	image, err := pinned(t, s, "golden", sha512Of(rawDisk(1024)))
	check(t, err)
	wantDisk(t, image, rawDisk(1024))
	remove := func() error { return s.Remove(image.Digest, func() error { return nil }) }
	if err := remove(); !errors.Is(err, ErrHeld) {
		t.Errorf("removing an image that is held gives %v", err)
	}
	image.Release()
	check(t, remove())
	wantError(t, ask(t, s, "golden", nil), "no file, stored image")
}
