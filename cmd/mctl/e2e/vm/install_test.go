//go:build realvm

package vm

import (
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// installScript runs in a mount namespace of its own, in which what an install
// writes goes to memory. It installs with $1, and then plays a user who has only
// the folders of $2 on PATH.
const installScript = `set -e
layers=$(mktemp -d -p /run)
mount -t tmpfs tmpfs "$layers"
goroot=$(go env GOROOT) # a mount of its own on the rig's second host, which the overlay would hide
mount --bind --mkdir "$goroot" "$layers/go"
for dir in /usr /var/lib/dpkg; do
	mkdir -p "$layers/upper$dir" "$layers/work$dir"
	mount -t overlay -o "lowerdir=$dir,upperdir=$layers/upper$dir,workdir=$layers/work$dir" overlay "$dir"
done
mount --bind "$layers/go" "$goroot"
eval "$1"
mount -t tmpfs tmpfs "$CLONE"
cd "$LAB"
exec setpriv --reuid "$USER_NAME" --regid "$USER_NAME" --clear-groups \
	env -i PATH="$2" HOME="$LAB/.." MCTL_RUNTIME_DIR="$LAB/../run" IMAGE="$IMAGE" sh -ec '
	echo "program: $(command -v mctl)"
	mctl version
	mctl doctor
	mctl init "$IMAGE"
	trap "mctl destroy -f" EXIT
	mctl up
	mctl ssh machine2 -c "echo hello from \$(hostname)"
	MANWIDTH=200 man mctl-snapshot-save
	bash -c ". /usr/share/bash-completion/bash_completion; __load_completion mctl; complete -p mctl"
	zsh -fc "autoload compinit; compinit -Du; echo zsh: \$_comps[mctl]"
	XDG_DATA_DIRS=/usr/local/share:/usr/share fish -c "complete -C \"mctl ssh m\"" | sed "s/^/fish: /"
'`

// It installs the last commit: what is not committed is not in a clone.
func TestAUserOutsideTheCheckoutRunsAnInstalledMctl(t *testing.T) {
	onlyInSoak(t)
	clone, commit := filepath.Join(t.TempDir(), "mctl"), sh(t, "git", "rev-parse", "HEAD")
	sh(t, "git", "clone", "-q", "file://"+sh(t, "git", "rev-parse", "--show-toplevel"), clone)

	try := func(t *testing.T, install, prefix string) {
		l := newLab(t, unprivileged, "")
		sh(t, "rm", l.path("machinefile.yaml"))
		_, before := os.Stat(prefix + "/bin/mctl")
		output := sh(t, "env", "CLONE="+clone, "LAB="+l.dir, "USER_NAME="+userName, "IMAGE="+image("lean.box"),
			"unshare", "--mount", "sh", "-c", installScript, "sh", install, prefix+"/bin:/usr/bin:/bin")
		contains(t, output, "program: "+prefix+"/bin/mctl", "(commit "+commit[:12], "hello from machine2",
			"mctl snapshot save clean", "-F __start_mctl mctl", "zsh: _mctl", "fish: machine2")
		_, after := os.Stat(prefix + "/bin/mctl")
		equal(t, "whether the host has an mctl", after == nil, before == nil)
	}
	t.Run("make install", func(t *testing.T) { try(t, `make -C "$CLONE" install`, "/usr/local") })
	t.Run("deb", func(t *testing.T) {
		sh(t, "make", "-C", clone, "dist")
		checkDist(t, filepath.Join(clone, "dist"))
		// The triggers would write the index of man pages, outside the layers.
		try(t, `dpkg --install --no-triggers --log /dev/null --path-include '*' "$CLONE"/dist/mctl_*_amd64.deb`, "/usr")
	})
}

func checkDist(t *testing.T, dist string) {
	t.Helper()
	equal(t, "files with the right checksum", strings.Count(sh(t, "env", "-C", dist, "sha256sum", "--check", "SHA256SUMS"), ": OK"), 6)
	for arch, want := range map[string]struct {
		machine elf.Machine
		qemu    string
	}{"amd64": {elf.EM_X86_64, "qemu-system-x86"}, "arm64": {elf.EM_AARCH64, "qemu-system-arm"}} {
		unpacked := t.TempDir()
		fields := sh(t, "sh", "-ec", `tar -xzf "$1"/*_linux_$2.tar.gz -C "$3" --strip-components 1
			dpkg-deb --extract "$1"/*_$2.deb "$3"
			cmp "$3/bin/mctl" "$3/usr/bin/mctl"
			dpkg-deb --field "$1"/*_$2.deb`, "sh", dist, arch, unpacked)
		contains(t, fields, "Architecture: "+arch, want.qemu, "libvirt-daemon-system", "ansible-core")
		program, err := elf.Open(filepath.Join(unpacked, "bin", "mctl"))
		if err != nil {
			t.Fatal(err)
		}
		equal(t, "the program's machine", program.Machine, want.machine)
		equal(t, "whether it needs a dynamic linker", slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), false)
		program.Close()
	}
}
