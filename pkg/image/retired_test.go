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
			wantError(t, err, "has been retired", "ubuntu/22.04", "VAGRANT_SERVER_URL")
			if strings.Contains(err.Error(), "VAGRANT_CLOUD_TOKEN") || strings.Contains(err.Error(), "check the") {
				t.Errorf("the advice misleads: %v", err)
			}
		})
	}
}

func TestAWellKnownBoxLeadsToTheNearestImageOfTheCatalog(t *testing.T) {
	for box, want := range map[string]string{
		"generic/ubuntu2204": "ubuntu/22.04", "bento/ubuntu-24.04": "ubuntu/24.04", "ubuntu/focal64": "ubuntu/22.04", "ubuntu/plucky64": "ubuntu/26.04",
		"debian/bookworm64": "debian/12", "debian/testing64": "debian/13", "cloud-image/debian-13": "debian/13", "geerlingguy/debian10": "debian/12",
		"almalinux/9": "alma/9", "bento/rockylinux-8.10": "rocky/8", "generic/rhel9": "alma/9", "centos/7": "centos-stream/9",
		"bento/centos-stream-10": "centos-stream/10", "fedora/41-cloud-base": "fedora/44", "generic/alpine319": "alpine/3.23",
		"archlinux/archlinux": "arch/latest", "generic/arch": "arch/latest", "opensuse/Leap-15.6.x86_64": "opensuse/16.0",
		"opensuse/Tumbleweed.x86_64": "opensuse/tumbleweed", "generic/freebsd14": "", "acme/search": "",
	} {
		if got, _ := Nearest(box); got.Name != want {
			t.Errorf("%s gave %q, want %q", box, got.Name, want)
		}
	}
}
