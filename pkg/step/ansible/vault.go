package ansible

import (
	"context"
	_ "embed"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
)

//go:embed mctl_vault.py
var vaultCallback string

// watchVaults adds the callback plugin that reports what Ansible decrypts, and gives each text to r.Decrypted
// until stop is called.
func (r Run) watchVaults(ctx context.Context, callbacks string) (stop func(), err error) {
	if r.Decrypted == nil {
		return func() {}, nil
	}
	if err := os.WriteFile(filepath.Join(callbacks, "mctl_vault.py"), []byte(vaultCallback), 0o600); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", filepath.Join(callbacks, "v"))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			release := context.AfterFunc(ctx, func() { _ = conn.Close() })
			plaintext, err := io.ReadAll(conn)
			if err == nil {
				err = r.Decrypted(plaintext)
			}
			answer := "ok"
			if err != nil {
				answer = err.Error()
			}
			_, _ = io.WriteString(conn, answer) // the plugin fails without one
			_, _ = release(), conn.Close()
		}
	})
	return func() {
		cancel()
		_ = listener.Close()
		serving.Wait()
	}, nil
}
