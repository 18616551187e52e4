// Package testenv has what the tests of all packages share.
package testenv

import "testing"

// Slow leaves a test out of `make check`, which has a minute for all of them. It is for one that takes
// more than about a second of CPU, or waits for several. `make test` runs it.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("it is slow; run it without -short")
	}
}
