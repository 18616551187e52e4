package vagrantfile

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// syncedFolders merges folders by their place in the guest. Vagrant adds
// /vagrant unless the file says something of it, or of "." at any other place.
func (c *converter) syncedFolders(m *machine) []*value {
	folders := newMap(m.at)
	for _, folder := range m.takeCalls("vm.synced_folder", "vm.share_folder") {
		host, guest := folder.arg(0), folder.arg(1)
		if folder.Path == "vm.share_folder" {
			host = folder.arg(2)
		}
		options := folder.options()
		options.set("disabled", newBool(options.get("disabled").isTrue(), folder.At)).set("from", host)
		to := path.Clean(guest.String())
		merged := cmp.Or(folders.get(to), newMap(folder.At)).merge(options).set("to", newText(to, folder.At))
		merged.at = folder.At
		folders.set(to, merged)
	}
	if folders.get("/vagrant") != nil || slices.ContainsFunc(folders.items, func(f *value) bool { return f.get("from").String() == "." }) {
		return folders.items
	}
	implicit := newMap(c.lab.At).set("from", newText(".", c.lab.At)).set("to", newText("/vagrant", c.lab.At))
	return append([]*value{implicit}, folders.items...)
}

func (c *converter) readSyncs(m *machine) {
	var syncs []*value
	for _, options := range c.syncedFolders(m) {
		if options.take("disabled").isTrue() {
			continue
		}
		from, to := cmp.Or(options.take("from").asText(), newText(".", options.at)), options.take("to")
		host := c.absolute(from.text)
		m.noteGuestPath(to.text, host)
		sync := newMap(options.at).set("from", c.hostPath(from)).set("to", to)
		excluded, args := options.take("rsync__exclude").list(), options.take("rsync__args")
		if exists(filepath.Join(host, ".vagrant")) && !slices.ContainsFunc(excluded, func(v *value) bool { return strings.Contains(v.text, ".vagrant") }) {
			excluded = append(excluded, newText(".vagrant/", options.at))
		}
		for _, pattern := range []string{"*.vdi", "*.vmdk"} { // VirtualBox's disks, which are large
			if found, _ := fs.Glob(os.DirFS(host), pattern); len(found) > 0 {
				excluded = append(excluded, newText(pattern, options.at))
			}
		}
		readOnly := slices.Contains(strings.Split(strings.Join(options.get("mount_options").strings(), ","), ","), "ro")
		switch kind := options.take("type").String(); {
		case readOnly:
			c.note(options.at, "%s was read-only, so it is now a copy from which nothing comes back; `mctl sync` brings it up to date", to)
			sync.set("exclude", newList(excluded...))
			options.take("mount_options")
		case kind == "virtiofs":
			sync.set("type", newText("virtiofs", options.at))
		case kind == "rsync":
			sync.set("exclude", newList(excluded...))
			c.readRsyncArgs(sync, args)
		default:
			c.note(options.at, "%s is no longer live: what the host and the guests write there is exchanged between steps, and by `mctl sync`", to)
			sync.set("type", newText("shared", options.at)).set("exclude", newList(excluded...))
		}
		if options.take("create").isTrue() && !exists(host) {
			c.folders = append(c.folders, newText(host, options.at))
		}
		c.noteUnneeded(options, "synced_folder: ", "id", "name", "nfs", "nfs_udp", "nfs_version", "rsync__auto", "rsync__verbose", "SharedFoldersEnableSymlinksCreate")
		c.noteUnsupported(options, "synced_folder: ")
		syncs = append(syncs, sync)
	}
	m.spec.set("sync", newList(syncs...))
}

func (c *converter) readRsyncArgs(sync, args *value) {
	if args == nil || slices.Contains(args.strings(), "--delete") { // which is among Vagrant's defaults
		sync.set("delete", newBool(true, sync.at))
	}
	for _, arg := range args.strings() {
		if !slices.Contains([]string{"--delete", "--verbose", "-v", "--archive", "-a", "-z", "--compress"}, arg) {
			c.note(args.at, "the rsync argument %s has no equivalent", arg)
		}
	}
}

// createFolders does what `create: true` asks, since mctl wants a synced folder
// to exist. One that it cannot make is reported as missing later.
func (c *converter) createFolders() {
	for _, folder := range c.folders {
		if within(filepath.Dir(c.File), folder.text) && os.MkdirAll(folder.text, 0o777) == nil {
			c.note(folder.at, "the folder %s was created now, since mctl does not create synced folders", c.hostPath(folder))
		}
	}
}

func (m *machine) noteGuestPath(guest, host string) {
	m.guestPaths = append(m.guestPaths, struct{ guest, host string }{guest, host})
}

// onHost returns the file on the host that a path in the guest is a copy of.
func (m *machine) onHost(guest string) (host string, found bool) {
	longest := -1
	for _, p := range m.guestPaths {
		if within(p.guest, guest) && len(p.guest) > longest {
			host, longest = filepath.Join(p.host, strings.TrimPrefix(path.Clean(guest), p.guest)), len(p.guest)
		}
	}
	return host, longest >= 0
}

// inGuest is the reverse of onHost.
func (m *machine) inGuest(host string) (guest string, found bool) {
	for _, p := range m.guestPaths {
		if within(p.host, host) {
			return path.Join(p.guest, strings.TrimPrefix(host, p.host)), true
		}
	}
	return "", false
}
