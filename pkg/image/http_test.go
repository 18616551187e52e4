package image

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
)

func TestAFailedDownloadNamesItsProxyWithoutThePassword(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	proxy := &url.URL{Scheme: "http", Host: server.Listener.Addr().String(), User: url.UserPassword("me", "secret")}
	for _, scheme := range []string{"http", "https"} { // for https it refuses the tunnel
		s := newTestStore(t)
		s.web.transport.Proxy = http.ProxyURL(proxy)
		err := ask(t, s, scheme+"://"+proxy.Host+"/disk.qcow2", nil)
		if wantError(t, err, "Not Found", "through the proxy "+proxy.Host); strings.Contains(err.Error(), "secret") {
			t.Errorf("it tells the password: %v", err)
		}
	}
}
