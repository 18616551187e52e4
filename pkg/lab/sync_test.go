package lab

import (
	"errors"
	"os"
	"testing"

	"mctl/pkg/event"
)

func TestASyncNeverLocksMctlOut(t *testing.T) {
	b := newBench(t, "machines: {db: {sync: {from: etc, to: /etc}}}")
	b.ok(errors.Join(os.Mkdir(b.dir+"/etc", 0o700), os.WriteFile(b.dir+"/etc/passwd", nil, 0o600), os.WriteFile(b.dir+"/etc/app", []byte("mine"), 0o600)))
	b.ok(b.up(UpOptions{}))
	b.has(b.said(event.Warning), "db keeps its own /etc/passwd")

	b.edit("machines: {db: {sync: {from: etc, to: /etc, delete: true}}}")
	b.fails(Sync(b.Context(), b.folder(), SyncOptions{}), "`delete` would remove what the guest needs")
	b.equal(b.exec("db", "test -s /etc/passwd && cat /etc/app"), "mine")
}
