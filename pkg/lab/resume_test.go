package lab

import "testing"

func TestAllSuspendedGuestsGoOnBeforeOneIsWaitedFor(t *testing.T) {
	b := upBench(t, "machines: {db: {}, web: {depends_on: db}}")
	b.ok(Suspend(t.Context(), b.folder(), nil))
	b.edit("machines: {db: {ready: ['false'], boot_timeout: 2s}, web: {depends_on: db}}")
	b.fails(Resume(t.Context(), b.folder(), nil, false), "db was not ready")
	b.equal(b.did("start"), "start db, start web")

	// One that depends on a machine that has to boot still waits for that.
	b.ok(Suspend(t.Context(), b.folder(), nil))
	b.ok(Halt(t.Context(), b.folder(), HaltOptions{Targets: []string{"db"}, Force: true}))
	b.fails(b.up(UpOptions{}), "db was not ready")
	b.equal(b.status(), "db running not ready, web suspended")
}
