package api

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

// A hungDaemon's kernel, or a proxy before it, accepts connections on which nothing follows.
type hungDaemon struct{}

func (hungDaemon) RoundTrip(r *http.Request) (*http.Response, error) {
	sleep(r.Context(), 20*time.Second)
	return nil, errors.New("net/http: TLS handshake timeout")
}

func TestACallThatWaitsForAHungDaemonEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Client{http: &http.Client{Transport: hungDaemon{}}, base: "https://incus"}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := c.Do(ctx, "", func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
		if !errors.Is(err, ErrSilent) {
			t.Errorf("got %v", err)
		}
	})
}
