package image

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func TestPlainDisksAreCloudImagesUsedInPlace(t *testing.T) {
	t.Parallel()
	for format, disk := range map[string]struct {
		data        []byte
		virtualSize int64
	}{"qcow2": {tinyQcow2(), 32 << 10}, "raw": {rawDisk(4096), 4096}} {
		path := putImage(t, disk.data)
		got := resolve(t, newTestStore(t), path)
		want := Image{
			Digest: hashOf(disk.data), Kind: Cloud, Disk: path, Format: format,
			Size: int64(len(disk.data)), VirtualSize: disk.virtualSize, stamp: got.stamp, hold: got.hold,
		}
		if !reflect.DeepEqual(got, want) || !bytes.Equal(contentOf(t, got), disk.data) {
			t.Errorf("got %+v, want %+v and the file's content", got, want)
		}
	}
}

func TestCompressedDisksAreCloudImages(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"gzip", "xz", "zstd"} {
		for format, disk := range map[string][]byte{"qcow2": tinyQcow2(), "raw": append(rawDisk(64<<10), make([]byte, 1<<20)...)} {
			packed := packedBy(t, program, disk)
			got := resolve(t, newTestStore(t), putImage(t, packed))
			if got.Kind != Cloud || got.Format != format || got.Digest != hashOf(packed) || !bytes.Equal(contentOf(t, got), disk) {
				t.Errorf("%s by %s gives %+v", format, program, got)
			}
		}
	}
}

func TestBoxesAreUnpackedHoweverTheyWerePacked(t *testing.T) {
	t.Parallel()
	disk := tinyQcow2()
	v1 := tarOf(t, v1Box(disk, file("Vagrantfile", "# ruby"))...)
	v2 := file("metadata.json", `{"provider": "libvirt", "disks": [{"path": "./disks/one", "virtual_size": "2"}]}`)
	for name, archive := range map[string][]byte{
		"tar":                  v1,
		"tar.gz":               gzipOf(t, v1),
		"tar.gz with padding":  append(gzipOf(t, v1), make([]byte, 700)...),
		"tar.gz with one zero": append(gzipOf(t, v1), 0),
		"tar.gz of two parts":  append(gzipOf(t, v1[:1000]), gzipOf(t, v1[1000:])...),
		"tar.xz":               packedBy(t, "xz", v1),
		"tar.zst":              packedBy(t, "zstd", v1),
		"zip":                  zipOf(t, v1Box(disk)...),
		"dot prefixes":         tarOf(t, entry{name: "./", kind: tar.TypeDir}, file("./metadata.json", v1Metadata), entry{name: "./box.img", data: disk}),
		"v2, metadata first":   tarOf(t, v2, entry{name: "disks/one", data: disk}),
		"v2, metadata last":    tarOf(t, entry{name: "spare", data: rawDisk(1024)}, entry{name: "disks/one", data: disk}, v2),
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestStore(t)
			got := resolve(t, s, putImage(t, archive))
			want := Image{
				Digest: hashOf(archive), Kind: Box, Disk: s.path(imagesDir, hashOf(archive), diskFile),
				Format: "qcow2", Size: int64(len(disk)), VirtualSize: 2 << 30, stamp: got.stamp, hold: got.hold,
			}
			if !reflect.DeepEqual(got, want) || !bytes.Equal(contentOf(t, got), disk) {
				t.Errorf("got %+v, want %+v and the disk's content", got, want)
			}
			if kept, _ := os.ReadDir(filepath.Dir(got.Disk)); len(kept) != 2 {
				t.Errorf("the store kept %v, want only the disk and the manifest", kept)
			}
		})
	}
}

func TestSparseEntriesStaySparse(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"gnu", "posix"} {
		dir := t.TempDir()
		disk := put(t, filepath.Join(dir, "box.img"), rawDisk(4096))
		check(t, os.Truncate(disk, 4<<20))
		put(t, filepath.Join(dir, "metadata.json"), []byte(v1Metadata))
		run(t, dir, "tar", "--sparse", "--format", format, "-cf", "sparse.box", "./box.img", "./metadata.json")

		image := resolve(t, newTestStore(t), filepath.Join(dir, "sparse.box"))
		if image.Format != "raw" || !bytes.Equal(contentOf(t, image), get(t, disk)) {
			t.Errorf("%s: the unpacked %s disk differs", format, image.Format)
		}
		var st syscall.Stat_t
		check(t, syscall.Stat(image.Disk, &st))
		if st.Blocks*512 > 1<<20 {
			t.Errorf("%s: the disk takes %d bytes", format, st.Blocks*512)
		}
	}
}

func TestABoxCannotShrinkItsDisk(t *testing.T) {
	t.Parallel()
	box := tarOf(t, entry{name: "box.img", data: tinyQcow2()}, file("metadata.json", `{"provider": "libvirt", "virtual_size": 0}`))
	if got := resolve(t, newTestStore(t), putImage(t, box)).VirtualSize; got != 32<<10 {
		t.Errorf("the virtual size is %d", got)
	}
}

func TestABoxsOwnKeyIsKeptPrivately(t *testing.T) {
	t.Parallel()
	box := tarOf(t, v1Box(tinyQcow2(), file("./vagrant_private_key", "a key"))...)
	wantPrivateKey(t, resolve(t, newTestStore(t), putImage(t, box)), "a key")
}

func TestAnUnpackedBoxIsUsedInPlace(t *testing.T) {
	t.Parallel()
	for diskName, metadata := range map[string]string{
		"box.img":   v1Metadata,
		"box_0.img": `{"provider": "libvirt", "virtual_size": 2, "disks": [{"path": "box_0.img"}]}`,
	} {
		s, dir := newTestStore(t), t.TempDir()
		disk := put(t, filepath.Join(dir, diskName), tinyQcow2())
		put(t, filepath.Join(dir, "metadata.json"), []byte(metadata))
		put(t, filepath.Join(dir, "vagrant_private_key"), []byte("a key"))

		image := resolve(t, s, dir)
		if image.Kind != Box || image.Disk != disk || image.Digest != hashOf(tinyQcow2()) || image.VirtualSize != 2<<30 {
			t.Errorf("the folder gives %+v", image)
		}
		wantPrivateKey(t, image, "a key")
		if byDisk := resolve(t, s, disk); !reflect.DeepEqual(byDisk, image) {
			t.Errorf("the disk gives %+v, the folder %+v", byDisk, image)
		}
		if other := resolve(t, s, put(t, filepath.Join(dir, "other.qcow2"), tinyQcow2())); other.Kind != Cloud {
			t.Errorf("a disk that the box does not name is a %s", other.Kind)
		}
	}
}

func TestBadFilesAreRefusedByNameAndLeaveNothing(t *testing.T) {
	t.Parallel()
	disk := tinyQcow2()
	backed := patched(patched(disk, 8, "\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x04"), 256, "base")
	whole := tarOf(t, v1Box(rawDisk(64<<10), file("vagrant_private_key", "a key"))...)
	gz, zipped := gzipOf(t, whole), zipOf(t, v1Box(rawDisk(64<<10))...)
	xz, zst := packedBy(t, "xz", rawDisk(64<<10)), packedBy(t, "zstd", rawDisk(64<<10))
	described := func(metadata string) []byte {
		return tarOf(t, entry{name: "box.img", data: disk}, file("metadata.json", metadata))
	}
	with := func(e entry) []byte { return tarOf(t, v1Box(disk, e)...) }
	for name, c := range map[string]struct {
		data []byte
		want string
	}{
		"empty":              {nil, "is empty"},
		"text":               {[]byte("hello"), "not a qcow2 disk"},
		"zeros":              {make([]byte, 64<<10), "not a qcow2 disk"},
		"HTML":               {[]byte("\n<!DOCTYPE html><title>404</title>"), "HTML page"},
		"XHTML":              {[]byte(`<?xml version="1.0"?><html></html>`), "HTML page"},
		"LFS pointer":        {[]byte("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"},
		"bzip2":              {[]byte("BZh9...."), "`bzip2 -dc"},
		"compressed twice":   {gzipOf(t, gz), "compressed twice"},
		"compressed page":    {gzipOf(t, []byte("<html>")), "once unpacked, it is an HTML page"},
		"compressed, backed": {gzipOf(t, backed), `backing file "base"`},
		"cut xz":             {xz[:len(xz)/2], "cut off"},
		"cut xz footer":      {xz[:len(xz)-3], "cut off"},
		"altered xz":         {patched(xz, 50000, "flipped"), "damaged"},
		"cut zstd":           {zst[:len(zst)/2], "cut off"},
		"altered zstd":       {patched(zst, 50000, "flipped"), "damaged"},
		"huge zstd window":   {[]byte("\x28\xb5\x2f\xfd\x00\xa0\x01\x00\x00"), "more than 128 MiB"},
		"hybrid ISO":         {patched(rawDisk(64<<10), 32769, "CD001"), "is an ISO"},
		"backing file":       {backed, `backing file "base"`},
		"encrypted":          {patched(disk, 35, "\x02"), "encrypted"},
		"marked corrupt":     {patched(disk, 79, "\x02"), "qemu-img check"},
		"unknown feature":    {patched(disk, 78, "\x01"), "does not know"},
		"huge clusters":      {patched(disk, 23, "\x3f"), "impossible sizes"},
		"cut qcow2 header":   {disk[:40], "cut off"},
		"cut qcow2 data":     {disk[:len(disk)-1], "cut off"},
		"cut tar":            {whole[:30000], "cut off"},
		"cut between files":  {whole[:len(whole)-2048], "cut off"},
		"cut tar.gz":         {gz[:len(gz)/2], "cut off"},
		"cut gzip header":    {gz[:5], "cut off"},
		"cut gzip checksum":  {gz[:len(gz)-3], "cut off"},
		"cut zip":            {zipped[:len(zipped)/2], "cut off"},
		"altered tar.gz":     {patched(gz, 20000, "flipped"), "damaged"},
		"altered zip":        {patched(zipped, 20000, "flipped"), "damaged"},
		"other provider":     {described(`{"provider": "vmware_desktop"}`), `provider "vmware_desktop"`},
		"bare OVF":           {tarOf(t, file("box.ovf", "<x/>"), file("disk.vmdk", "KDMV")), "names no disk"},
		"no metadata":        {tarOf(t, entry{name: "box.img", data: disk}), "without a metadata.json"},
		"broken metadata":    {described(`{"provider": `), "damaged (metadata.json"},
		"huge metadata":      {described(strings.Repeat(" ", maxSmallFile+1)), "larger than 1 MiB"},
		"no disk":            {tarOf(t, file("metadata.json", v1Metadata)), `no qcow2 or raw disk called "box.img"`},
		"archive as disk":    {tarOf(t, v1Box(zipped)...), `no qcow2 or raw disk called "box.img"`},
		"two disks":          {described(`{"provider": "libvirt", "disks": [{"path": "a"}, {"path": "b"}]}`), `no qcow2 or raw disk called "a"`},
		"disk outside":       {described(`{"provider": "libvirt", "disks": [{"path": "../a"}]}`), "leaves the box's folder"},
		"disk twice":         {with(entry{name: "./box.img", data: disk}), "twice"},
		"backed disk in box": {tarOf(t, v1Box(backed)...), `disk "box.img": it names the backing file`},
		"cut disk in box":    {tarOf(t, v1Box(disk[:2000])...), `disk "box.img": it is cut off`},
		"path upward":        {with(file("a/../../x", "")), "leaves the box's folder"},
		"absolute path":      {with(file("/x", "")), "leaves the box's folder"},
		"zip path upward":    {zipOf(t, v1Box(disk, file("../x", ""))...), "leaves the box's folder"},
		"symbolic link":      {with(entry{name: "x", kind: tar.TypeSymlink}), "is a link"},
		"hard link":          {with(entry{name: "x", kind: tar.TypeLink}), "is a link"},
		"zip link":           {zipOf(t, v1Box(disk, entry{name: "x", kind: tar.TypeSymlink})...), "is a link"},
		"named pipe":         {with(entry{name: "x", kind: tar.TypeFifo}), "not a regular file"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, path := newTestStore(t), putImage(t, c.data)
			for range 2 {
				_, err := s.Resolve(t.Context(), atPath(path, nil))
				wantError(t, err, "image "+path+": ", c.want)
				wantNothingStored(t, s)
			}
		})
	}
}

func TestPathsThatAreNoImageAreRefused(t *testing.T) {
	t.Parallel()
	s, dir := newTestStore(t), t.TempDir()
	check(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	put(t, filepath.Join(dir, "hollow", "metadata.json"), []byte(v1Metadata))
	put(t, filepath.Join(dir, "vbox", "metadata.json"), []byte(`{"provider": "virtualbox"}`))
	for name, want := range map[string]string{
		"missing": "no such file or directory: check the path",
		"pipe":    "not a regular file",
		".":       "folder without a metadata.json",
		"hollow":  `no qcow2 or raw disk called "box.img"`,
		"vbox":    "without a box.ovf",
	} {
		_, err := s.Resolve(t.Context(), atPath(filepath.Join(dir, name), nil))
		wantError(t, err, want)
	}
}

func TestAnUnchangedFileIsNotHashedAgain(t *testing.T) {
	t.Parallel()
	s, path := newTestStore(t), putImage(t, tinyQcow2())
	resolve(t, s, path)
	// Only an answer from the record can repeat a false digest.
	recordPath := s.path(sourcesDir, hashOf([]byte(path))+".json")
	src, _ := readRecord[source](recordPath)
	src.Sums["sha256"] = hashOf(nil)
	check(t, writeRecord(recordPath, src))
	if resolve(t, s, path).Digest != hashOf(nil) {
		t.Error("the file was hashed again")
	}
	put(t, recordPath, []byte("{"))
	if resolve(t, s, path).Digest != hashOf(tinyQcow2()) {
		t.Error("a damaged record was not made anew")
	}
}

func TestAFileRebuiltWithTheSameSizeAndTimeGetsItsNewDigest(t *testing.T) {
	t.Parallel()
	s, path := newTestStore(t), putImage(t, rawDisk(1024))
	info, err := os.Stat(path)
	check(t, err)
	for _, mark := range []string{"one", "two", "six"} {
		data := patched(rawDisk(1024), 600, mark)
		put(t, path, data)
		check(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
		if resolve(t, s, path).Digest != hashOf(data) {
			t.Errorf("version %s has a stale digest", mark)
		}
	}
}

func TestARebuiltBoxLeavesTheOldDiskAlone(t *testing.T) {
	t.Parallel()
	s, path := newTestStore(t), putImage(t, tarOf(t, v1Box(tinyQcow2())...))
	old := resolve(t, s, path)
	put(t, path, tarOf(t, v1Box(rawDisk(1024))...))
	if !slices.Equal(contentOf(t, resolve(t, s, path)), rawDisk(1024)) || !slices.Equal(contentOf(t, old), tinyQcow2()) {
		t.Error("the two versions are mixed up")
	}
}

func TestADiskThatChangedCannotBeReadToItsEnd(t *testing.T) {
	t.Parallel()
	for name, after := range map[string][]byte{
		"rewritten": patched(rawDisk(4096), 0, "new"), "shortened": rawDisk(1024), "grown": rawDisk(8192),
	} {
		t.Run(name, func(t *testing.T) {
			path := putImage(t, rawDisk(4096))
			image := resolve(t, newTestStore(t), path)
			r, err := image.Open()
			check(t, err)
			defer r.Close()
			_, err = io.CopyN(io.Discard, r, 100)
			check(t, err)

			put(t, path, after)
			// An upload of a known length never asks for the end of the file.
			_, err = io.CopyN(io.Discard, r, image.Size-100)
			wantError(t, err, path, "changed")
			_, err = image.Open()
			wantError(t, err, path, "changed")
		})
	}
}
