package image

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAnyFailureOfTheDefaultServerSaysThatItIsRetiredAndWhatToUse(t *testing.T) {
	t.Parallel()
	page := func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "<!DOCTYPE html><html>Goodbye</html>")
	}
	for name, answer := range map[string]http.HandlerFunc{
		"404":     http.NotFound,
		"410":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGone) },
		"503":     func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"a page":  page,
		"no box":  func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"message": "gone"}`) },
		"silence": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"a redirect": func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/notice" {
				page(w, r)
			} else {
				http.Redirect(w, r, "/notice", http.StatusMovedPermanently)
			}
		},
		"a catalog without its files": func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, ".box") {
				http.NotFound(w, r)
			} else {
				_, _ = io.WriteString(w, `{"versions": [{"version": "1", "providers": [{"name": "libvirt", "url": "/a.box"}]}]}`)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, server := newTestStore(t), httptest.NewServer(answer)
			defer server.Close()
			// Whatever is dialled, the test's own server answers.
			s.web.transport = &http.Transport{DisableKeepAlives: true, DialTLSContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
			}}
			err := ask(t, s, "generic/ubuntu2204", map[string]string{"VAGRANT_SERVER_URL": "", "VAGRANT_HOME": t.TempDir()})
			wantError(t, err, "has been retired", "ubuntu/22.04", "the publisher's own catalog", "VAGRANT_SERVER_URL")
			if strings.Contains(err.Error(), "VAGRANT_CLOUD_TOKEN") || strings.Contains(err.Error(), "check the") {
				t.Errorf("the advice misleads: %v", err)
			}
		})
	}
}
