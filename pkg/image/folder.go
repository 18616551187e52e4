package image

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mctl/pkg/image/ref"
)

// enclosingBox returns the folder of the unpacked box whose disk is at path.
// Other disks that happen to lie beside a metadata.json are not part of a box.
func enclosingBox(path string) (string, bool) {
	dir, name := filepath.Split(path)
	data, err := readSmallFile(filepath.Join(dir, metadataFile))
	if err != nil {
		return "", false
	}
	return dir, name == v1DiskFile || namesDisk(data, name)
}

// resolveFolder uses an unpacked box where it lies, or for VirtualBox converts it into the store.
func (j job) resolveFolder(ctx context.Context, dir string) (Image, error) {
	data, err := readSmallFile(filepath.Join(dir, metadataFile))
	if errors.Is(err, fs.ErrNotExist) {
		return Image{}, fmt.Errorf("it is a folder without a %s, so not an unpacked box: name a disk, a box, or the box's libvirt or virtualbox folder", metadataFile)
	}
	if err != nil {
		return Image{}, err
	}
	meta, err := parseMetadata(data)
	if err != nil {
		return Image{}, err
	}
	if meta.provider == virtualBox {
		ovf, err := readSmallFile(filepath.Join(dir, ovfFile))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return Image{}, err
		}
		if meta, err = meta.withOVF(ovf); err != nil {
			return Image{}, err
		}
	}
	disks, whole, err := j.identifyDisks(ctx, dir, meta)
	if err != nil {
		return Image{}, err
	}
	key, err := readSmallFile(filepath.Join(dir, privateKeyFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Image{}, err
	}
	keyName, err := j.storeKey(key)
	if err != nil {
		return Image{}, err
	}
	var image Image
	if meta.provider == virtualBox {
		image, err = j.ensure(ctx, whole.digest(), func(staging string) (manifest, error) {
			m, err := convertBox(ctx, meta, staging, j.Emit, func(i int) (string, stamp) { return disks[i].Path, disks[i].Stamp })
			m.Key = keyName
			return m, err
		})
	} else {
		for i, src := range disks {
			src.Sums, src.VirtualSize = whole, max(src.VirtualSize, meta.disks[i].virtualSize)
			image.addDisk(src.image(Box))
		}
	}
	if image.sha512 = whole[ref.SHA512]; keyName != "" {
		image.PrivateKey = j.path(keysDir, keyName)
	}
	return image, err
}

// identifyDisks returns the disks of an unpacked box and the box's digests, which it verifies.
func (j job) identifyDisks(ctx context.Context, dir string, meta metadata) (disks []source, whole sums, err error) {
	each, list := j, ""
	if len(meta.disks) > 1 {
		each.Pin, each.published = ref.Checksum{}, ref.Checksum{}
	}
	for _, disk := range meta.disks {
		src, err := each.identifyAs(ctx, filepath.Join(dir, disk.path), meta.provider == virtualBox)
		if errors.Is(err, fs.ErrNotExist) || err == nil && !src.Format.isDisk() && src.Format != formatVMDK {
			return nil, nil, meta.lacks(disk.path)
		} else if err != nil {
			return nil, nil, inDisk(disk.path, err)
		}
		disks, list = append(disks, src), list+src.Sums.digest()+"\n"
	}
	if len(disks) == 1 {
		return disks, disks[0].Sums, nil
	}
	whole, err = hashFile(ctx, io.NewSectionReader(strings.NewReader(list), 0, int64(len(list))), "", j.Emit, ref.SHA512, j.published.Algorithm)
	if err == nil { // so that the list of images can tell where it came from
		err = writeRecord(j.path(sourcesDir, hashOf([]byte(filepath.Clean(dir)))+".json"), source{Path: filepath.Clean(dir), Sums: whole})
	}
	return disks, whole, cmp.Or(err, whole.verify(j.Pin, j.published))
}

// storeKey copies a box's key, if it has one, into the store and returns its name
// there. The original's permissions may be too open for OpenSSH, and a machine
// that has not yet booted needs the key even if its image is removed.
func (s *Store) storeKey(key []byte) (string, error) {
	if len(key) == 0 {
		return "", nil
	}
	name := hashOf(key)
	if old, err := os.ReadFile(s.path(keysDir, name)); err == nil && bytes.Equal(old, key) {
		return name, nil
	}
	if err := s.prepare(); err != nil {
		return "", err
	}
	return name, writeFile(s.path(keysDir, name), key)
}

func lacksDisk(name string) error {
	return fmt.Errorf("the box has no qcow2 or raw disk called %q: download or build it again", name)
}

func (m metadata) lacks(name string) error {
	if m.provider == virtualBox {
		return fmt.Errorf("the box has no VMDK called %q: download or build it again", name)
	}
	return lacksDisk(name)
}

func inDisk(name string, err error) error { return fmt.Errorf("the box's disk %q: %w", name, err) }

func vagrantHome(getenv func(string) string) string {
	home := getenv("VAGRANT_HOME")
	if home == "" && getenv("HOME") != "" {
		home = filepath.Join(getenv("HOME"), ".vagrant.d")
	}
	if home != "" {
		home, _ = filepath.Abs(home)
	}
	return home
}

// inVagrantHome returns the folder in which Vagrant keeps the requested box, and the variants in it.
// Each lies in VERSION/PROVIDER, or since Vagrant 2.4 in VERSION/ARCHITECTURE/PROVIDER.
func (r Request) inVagrantHome() (dir string, variants []variant) {
	home := vagrantHome(r.Getenv)
	if home == "" {
		return "", nil
	}
	dir = filepath.Join(home, "boxes", strings.ReplaceAll(r.Ref.Target, "/", "-VAGRANTSLASH-"))
	for _, pattern := range []string{"*/*/", "*/*/*/"} {
		found, _ := fs.Glob(os.DirFS(dir), pattern+metadataFile)
		for _, file := range found {
			parts := strings.Split(filepath.Dir(file), "/")
			v := variant{version: parts[0], provider: parts[len(parts)-1], location: filepath.Join(dir, filepath.Dir(file))}
			if len(parts) == 3 && parts[1] != "unknown" {
				v.arch = parts[1]
			}
			variants = append(variants, v)
		}
	}
	return dir, variants
}

// resolveVagrantHome uses a box that Vagrant has, where it lies.
func (j job) resolveVagrantHome(ctx context.Context) (Image, error) {
	dir, variants := j.inVagrantHome()
	v, err := j.choose(variants)
	if err != nil && (len(variants) == 0 || isHosted(j.Ref.Target)) {
		return Image{}, errNotFound
	} else if err != nil {
		return Image{}, fmt.Errorf("%s: %w", dir, err)
	}
	// Only hashing tells which version a pin means.
	var newest error
	for err == nil {
		image, invalid := j.resolveFolder(ctx, v.location)
		if invalid == nil {
			image.Version, image.origin = v.version, v.location
			return image, nil
		}
		newest = cmp.Or(newest, fmt.Errorf("%s: %w", v.location, invalid))
		if j.Pin.Hex == "" || ctx.Err() != nil {
			break
		}
		variants = slices.DeleteFunc(variants, func(other variant) bool { return other == v })
		v, err = j.choose(variants)
	}
	return Image{}, cmp.Or(ctx.Err(), newest)
}
