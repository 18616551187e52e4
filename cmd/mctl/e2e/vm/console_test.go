//go:build realvm

package vm

import (
	"os"
	"strings"
	"testing"
	"time"
)

// holdQEMU makes the guests of a test's own host stay in their start, until /run/go exists.
const holdQEMU = `qemu=$(command -v qemu-system-x86_64)
touch /run/qemu && mount --bind "$qemu" /run/qemu
cat >"$1" <<'END'
#!/bin/sh
case $* in *guest=*) until [ -e /run/go ]; do sleep 0.1; done ;; esac
exec /run/qemu "$@"
END
chmod 755 "$1" && mount --bind "$1" "$qemu"`

func TestTheConsoleWaitsForAMachineThatIsStarting(t *testing.T) {
	needSoak(t)
	t.Parallel()
	onOwnHost(t, func() {
		l := newPatientLab(t, system, "machines: {web: }\n")
		sh(t, "sh", "-ec", holdQEMU, "sh", l.path("qemu"))
		t.Cleanup(func() { writeFile(t, "/run/go", "") })
		up := l.start("up")
		eventually(t, "it is starting", func() bool { return l.virsh(t, "list", "--state-paused", "--name") != "" })

		impatient, patient := l.onTerminal("console"), l.onTerminal("console")
		for _, console := range []session{impatient, patient} {
			eventually(t, "the console says something", func() bool { return strings.Contains(console.output(), "\n") })
			contains(t, console.output(), "waiting for web to start")
		}
		impatient.types("\x03")
		impatient.exits(130)

		writeFile(t, "/run/go", "")
		patient.awaitOutput("Ctrl-]")
		up.booting("web")
		eventually(t, "the firmware's words are on the console", func() bool {
			l.virsh(t, "reset", l.domain("web"))
			time.Sleep(3 * time.Second)
			return strings.Contains(patient.output(), "SeaBIOS")
		})
		patient.types("\x1d")
		patient.exits(0)
	})
}

func TestLeavingAConsoleOrAnUploadNeverDeadlocksTheDaemon(t *testing.T) {
	needDebian13(t)
	t.Parallel()
	onOwnHost(t, func() {
		l := newBlankLab(t, system, "machines: {web: , big: {image: big.img, autostart: false}}\n")
		sh(t, "sh", "-c", `{ head -c 510 /dev/zero; printf '\125\252'; head -c 200M /dev/urandom; } >"$1"`, "sh", l.path("big.img"))
		l.startBlank()
		for range number(t, "MCTL_KILLS", 3, 10) {
			console := l.onTerminal("console", "web")
			console.awaitOutput("Ctrl-]")
			time.Sleep(100 * time.Millisecond)
			console.types("x\x1d")
			console.exits(0)

			up := l.start("up", "big")
			up.awaitOutput("uploading")
			_ = up.Process.Signal(os.Interrupt)
			_ = up.Wait() // the upload may have ended first
			l.run("destroy", "-f", "big")
			l.run("image", "prune")
		}
	})
}
