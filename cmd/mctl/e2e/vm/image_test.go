//go:build realvm

package vm

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"mctl/pkg/testenv"
)

// ownDaemon is the backend of a lab that has a home to itself, and so a store and
// a rootless daemon in which it may prune.
var ownDaemon = backend{"own-daemon", "root", "qemu:///session"}

// alone moves the lab's store and daemon to a home, which it returns.
func (l *lab) alone() string {
	home := filepath.Dir(l.dir)
	l.env = append(l.env, "HOME="+home, "MCTL_RUNTIME_DIR="+filepath.Join(home, "run"))
	return home
}

// uniqueDisk returns a raw disk that no other test has, and its digest. It does not boot.
func uniqueDisk(size int) ([]byte, string) {
	disk := make([]byte, size)
	_, _ = rand.Read(disk[512:min(size, 8<<20)])
	copy(disk, "\xf4\xeb\xfd") // halt, for ever
	copy(disk[510:], "\x55\xaa")
	return disk, fmt.Sprintf("%x", sha256.Sum256(disk))
}

// serveFile serves data at every path, and counts the requests.
func serveFile(t *testing.T, data []byte) (*httptest.Server, *atomic.Int32) {
	requests := new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		http.ServeContent(w, r, "", time.Unix(1, 0), bytes.NewReader(data))
	}))
	t.Cleanup(server.Close)
	return server, requests
}

type listedImage struct {
	SHA256 string
	Size   int64
	Copies []struct{ Volume string }
}

// listed returns what `image list` says of a digest; zero if nothing.
func (l *lab) listed(digest string) listedImage {
	l.t.Helper()
	var list struct{ Images []listedImage }
	if err := json.Unmarshal([]byte(l.run("image", "list", "--json")), &list); err != nil {
		l.t.Fatal(err)
	}
	for _, i := range list.Images {
		if strings.HasPrefix(digest, i.SHA256) {
			return i
		}
	}
	return listedImage{}
}

func TestAURLIsFetchedOnceThroughAProxyAndKeptWhileInUse(t *testing.T) {
	eachBackend(t, []backend{system}, []backend{unprivileged, remote}, func(t *testing.T, b backend) {
		disk, digest := uniqueDisk(1 << 20)
		proxy, requests := serveFile(t, disk)
		url := "http://images.invalid/" + digest[:8] + ".img"
		machinefile := fmt.Sprintf("machines: {a: {count: 2, image: %q, checksum: sha256:%s}}", strings.Replace(url, "//", "//me:secret@", 1), digest)
		one, two := newBlankLab(t, b, machinefile), newBlankLab(t, b, machinefile)
		one.env = []string{"HTTP_PROXY=" + proxy.URL}
		two.env = one.env
		other := two.start("up", "a1")
		one.startBlank()
		lacks(t, other.exits(3).output(), "secret")
		equal(t, "requests", requests.Load(), 1)
		proxy.Close()
		two.startBlank()
		status := one.run("status", "--json")
		contains(t, status, digest, url)
		lacks(t, status+one.read(".mctl/machines/a2/machine.json"), "secret", "recreate")
		equal(t, "copies in the pool", len(one.listed(digest).Copies), 1)

		two.destroy()
		one.run("destroy", "-f", "a1")
		one.run("halt", "-f")
		two.says(1, words("-C / image remove "+url), "in use by "+one.domain("a2"))
		one.edit(digest+"}", strings.Repeat("0", 64)+"}")
		contains(t, one.run("status"), "checksum")
		one.destroy()
		two.says(0, words("-C / image remove "+url), "removed "+url)
		equal(t, "what is listed", two.listed(digest).SHA256, "")
		lacks(t, b.virsh(t, "vol-list", "default"), digest[:32])
	})
}

func TestARebuiltImageOrACutUploadNeverChangesABase(t *testing.T) {
	t.Parallel()
	l := newBlankLab(t, ownDaemon, "machines: {old: {image: disk.img}, new: {image: disk.img}}")
	pool := filepath.Join(l.alone(), ".local/share/libvirt/images")
	baseOf := func(digest string) string { return filepath.Join(pool, l.listed(digest).Copies[0].Volume) }
	first, firstDigest := uniqueDisk(1 << 20)
	l.write("disk.img", string(first))
	l.startBlank("old")

	second, secondDigest := uniqueDisk(96 << 20)
	l.write("disk.img", string(second))
	up := l.start("up", "new")
	for !strings.Contains(up.output(), "uploading") {
		if strings.Contains(up.output(), "mctl:") {
			t.Fatal(up.output())
		}
		time.Sleep(time.Millisecond)
	}
	_ = up.Process.Signal(syscall.SIGSTOP)
	if markers, _ := filepath.Glob(filepath.Join(pool, "*"+secondDigest[:32]+"*.complete")); len(markers) > 0 {
		t.Fatal("the upload was over before it could be cut off")
	}
	// Another user's prune shares no lock with the upload, which has no overlay yet.
	stranger := l.program("mctl", "-C", "/", "image", "prune", "--all")
	stranger.Env = append(stranger.Env, "MCTL_HOME="+t.TempDir())
	contains(t, l.startProgram(stranger).exits(0).output(), "nothing to remove")
	_ = up.Process.Kill()
	up.exits(-1)

	l.startBlank("new")
	equal(t, "the new base is whole", readFile(t, baseOf(secondDigest)) == string(second), true)
	equal(t, "the old base is as it was", readFile(t, baseOf(firstDigest)) == string(first), true)

	// An overlay that is not mctl's, and that libvirt has not heard of.
	foreign := filepath.Join(pool, "foreign.qcow2")
	sh(t, "qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", baseOf(firstDigest), foreign)
	sh(t, "chmod", "666", foreign)
	l.run("image", "add", "kept", "disk.img")
	l.destroy()
	l.says(0, words("image prune --dry-run"), "would remove mctl's copies of kept")
	equal(t, "copies after a dry run", len(l.listed(secondDigest).Copies), 1)
	l.says(0, words("image prune"), "stays in the store")
	kept := l.listed(secondDigest)
	equal(t, "the added image is only in the store", kept.Size > 0 && len(kept.Copies) == 0, true)
	l.says(1, words("image remove "+firstDigest[:12]), "in use by foreign.qcow2")
	sh(t, "rm", foreign)
	l.run("image", "prune", "--all")
	equal(t, "the pool", sh(t, "ls", pool), "")
	equal(t, "the list", l.run("image", "list", "--json"), "{\n  \"images\": []\n}")
}

func TestImageAddSurvivesBeingKilledAndAFullDisk(t *testing.T) {
	t.Parallel()
	l := newLab(t, ownDaemon, "not a machinefile")
	l.alone()
	disk, _ := uniqueDisk(8 << 20)
	l.write("box.img", string(disk))
	l.write("metadata.json", `{"provider": "libvirt"}`)
	sh(t, "tar", "-C", l.dir, "-cf", l.path("a.box"), "box.img", "metadata.json")
	server, _ := serveFile(t, []byte(l.read("a.box")))
	add := []string{"image", "add", "mine", server.URL + "/a.box"}
	store := l.path("home/store")
	l.env = append(l.env, "MCTL_HOME="+l.path("home"))

	began := time.Now()
	l.run(add...)
	whole, rounds := time.Since(began), int(testenv.Rounds(3, 30, 200))
	for round := range rounds {
		sh(t, "rm", "-r", store)
		victim := l.start(add...)
		time.Sleep(whole * time.Duration(round+1) / time.Duration(rounds))
		_ = victim.Process.Kill()
		_ = victim.Wait()
		l.run(add...)
		l.run("image", "prune")
		disks, _ := filepath.Glob(store + "/images/*/disk.img")
		equal(t, "the stored disk is whole", len(disks) == 1 && readFile(t, disks[0]) == string(disk), true)
		equal(t, "what is half-done", sh(t, "find", store+"/staging", store+"/downloads", "-mindepth", "1"), "")
	}

	// The smaller is full while it downloads, and the larger while it unpacks.
	for _, size := range []string{"4M", "12M"} {
		sh(t, "mount", "-t", "tmpfs", "-o", "size="+size, "tmpfs", l.path("home"))
		l.says(1, add, "is full", "MCTL_HOME")
		equal(t, "what is left", sh(t, "find", store+"/images", store+"/names", store+"/staging", store+"/downloads", "-mindepth", "1"), "")
		sh(t, "umount", l.path("home"))
	}
}
