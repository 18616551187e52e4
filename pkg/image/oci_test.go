package image

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"mctl/pkg/event"
	"mctl/pkg/image/ref"
	"mctl/pkg/oci"
	"mctl/pkg/oci/ocitest"
)

func pull(t *testing.T, s *Store, text string, r Request) (image Image, err error) {
	t.Helper()
	r.Ref, err = ref.Parse(text)
	check(t, err)
	r.Emit = event.Discard
	image, err = s.Resolve(t.Context(), r)
	t.Cleanup(image.Release)
	return image, err
}

func TestAPushedImageIsPulledByTagOrDigestAndThenKept(t *testing.T) {
	t.Parallel()
	registry, disk := ocitest.Start(t), rawDisk(1<<20)
	at, how := oci.Scheme+registry.Host+"/team/base:2", Request{Getenv: registry.Getenv}
	push := func(source, to string) Pushed {
		location, _ := oci.Parse(to, "")
		pushed, err := newTestStore(t).Push(t.Context(), PushOptions{Source: source, To: location, Arch: AMD64, Getenv: registry.Getenv, Emit: event.Discard})
		check(t, err)
		return pushed
	}
	pushed, s := push(putImage(t, disk), at), newTestStore(t)
	for _, text := range []string{at, pushed.Image} {
		image, err := pull(t, s, text, how)
		check(t, err)
		if image.Kind != Cloud || image.Digest != pushed.Digest || !bytes.Equal(contentOf(t, image), disk) {
			t.Errorf("%s gives %+v", text, image)
		}
	}

	box := push(putImage(t, tarOf(t, v1Box(tinyQcow2(), file(privateKeyFile, "its key"))...)), at)
	if image, _ := pull(t, s, at, Request{Offline: true}); image.Digest != pushed.Digest {
		t.Errorf("the store has not kept it: %+v", image)
	}
	how.Refresh = true
	image, err := pull(t, s, at, how)
	check(t, err)
	if wantPrivateKey(t, image, "its key"); image.Kind != Box || image.Digest != box.Digest || !bytes.Equal(contentOf(t, image), tinyQcow2()) {
		t.Errorf("got %+v", image)
	}

	how.Pin = ref.Checksum{Algorithm: ref.SHA256, Hex: pushed.Digest}
	if _, err = pull(t, newTestStore(t), at, how); !IsOtherContent(err) {
		t.Errorf("with the checksum of another image: %v", err)
	}
	_, err = pull(t, s, at, Request{Getenv: registry.Getenv, Arch: ARM64})
	wantError(t, err, "it is for amd64")
	_, err = pull(t, s, at+"0", Request{Getenv: registry.Getenv})
	wantError(t, err, at+"0: it was not found")

	folder := t.TempDir() + "/layout"
	push(putImage(t, disk), folder)
	if got := resolve(t, newTestStore(t), folder); got.Digest != pushed.Digest {
		t.Errorf("the folder gives %+v", got)
	}
}

// The layout is written by hand, as KubeVirt's tools write theirs: an index of architectures, with Docker's media types.
func TestAContainerDiskIsReadForTheArchitectureAndChecked(t *testing.T) {
	dir := t.TempDir()
	check(t, os.MkdirAll(dir+"/blobs/sha256", 0o700))
	blob := func(mediaType string, data []byte) oci.Blob {
		put(t, dir+"/blobs/sha256/"+digest.FromBytes(data).Encoded(), data)
		return oci.Blob{MediaType: "application/vnd.docker." + mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	}
	image := func(arch string, disk []byte) oci.Blob {
		text, _ := json.Marshal(v1.Manifest{
			Config: blob("container.image.v1+json", []byte(`{"architecture": "`+arch+`"}`)),
			Layers: []oci.Blob{blob("image.rootfs.diff.tar.gzip", gzipOf(t, tarOf(t, entry{name: "disk/disk.img", data: disk})))},
		})
		b := blob("distribution.manifest.v2+json", text)
		b.Platform = &v1.Platform{OS: "linux", Architecture: arch}
		return b
	}
	backed := patched(tinyQcow2(), 8, "\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x01")
	list, _ := json.Marshal(v1.Index{Manifests: []oci.Blob{image(ARM64, backed), image(AMD64, tinyQcow2())}})
	index, _ := json.Marshal(v1.Index{Manifests: []oci.Blob{blob("distribution.manifest.list.v2+json", list)}})
	put(t, dir+"/index.json", index)
	put(t, dir+"/oci-layout", []byte(`{"imageLayoutVersion": "1.0.0"}`))
	s := newTestStore(t)
	if got := resolve(t, s, dir); got.Kind != Cloud || got.Format != "qcow2" || !bytes.Equal(contentOf(t, got), tinyQcow2()) {
		t.Errorf("got %+v", got)
	}
	if _, err := pull(t, s, dir, Request{Arch: ARM64}); err == nil || !strings.Contains(err.Error(), "backing file") {
		t.Errorf("got %v", err)
	}
}
