package copy

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"mctl/pkg/guest"
	"mctl/pkg/ssh"
)

//go:embed scripts/sync.sh
var syncScript string

// A destination is the guest's folder of a sync.
type destination struct {
	Guest
	path       string // without links
	user       owner
	sshFolders []string // the user's .ssh, by each of its paths
}

type owner struct{ uid, gid int }

// A guestFile is what the guest's stat says of an entry in the synced folder.
type guestFile struct {
	mode     fs.FileMode // its type and permissions
	owner    owner
	device   string
	size     int64
	modified time.Time
}

// prepare makes the folder if it is missing.
func (g Guest) prepare(ctx context.Context, to string) (destination, error) {
	var output bytes.Buffer
	g.Privileged = false
	if err := g.runScript(ctx, nil, &output, syncScript, to, guest.AsRoot(g.User, "sh")); err != nil {
		return destination{}, err
	}
	fields := strings.Split(output.String(), "\x00")
	if len(fields) < 7 {
		return destination{}, fmt.Errorf("cannot read the guest's answer %q", output.String())
	}
	g.Privileged = fields[0] == "root"
	uid, _ := strconv.Atoi(fields[1])
	gid, _ := strconv.Atoi(fields[2])
	return destination{Guest: g, user: owner{uid, gid}, path: fields[3], sshFolders: fields[4:7]}, nil
}

func (g Guest) runScript(ctx context.Context, stdin io.Reader, stdout io.Writer, script string, args ...string) error {
	var stderr StderrHead
	command := ssh.Command{Line: g.Line(ssh.EndGreeting+script, args...), Stdin: stdin, Stderr: &stderr}
	if stdout != nil {
		command.Stdout = &ssh.GreetingFilter{To: stdout}
	}
	return stderr.Explain(g.Client.Run(ctx, command))
}

// run runs a script in the folder.
func (d destination) run(ctx context.Context, stdin io.Reader, stdout io.Writer, script string, args ...string) error {
	return d.runScript(ctx, stdin, stdout, "cd \"$1\" || exit\nshift\nexport LC_ALL=C TZ=UTC0\n"+script, append([]string{d.path}, args...)...)
}

// forEach runs a command on entries of the folder, if there are any.
func (d destination) forEach(ctx context.Context, names []string, stdout io.Writer, command ...string) error {
	if len(names) == 0 {
		return nil
	}
	return d.run(ctx, strings.NewReader("./"+strings.Join(names, "\x00./")+"\x00"), stdout, `exec xargs -0 "$@"`, command...)
}

// list adds to found the synced folder itself, and what lies directly in some of its folders. It passes over
// those that are missing or closed to it, and what it has reached through a link.
func (d destination) list(ctx context.Context, folders []string, found map[string]guestFile) error {
	// No path ends with two slashes, so they end a name that may have a newline.
	const script = `format='%f|%u|%g|%d|%s|%Y|%y|%n//'
stat -c "$format" . || exit
find "$@" -mindepth 1 -maxdepth 1 -exec stat -c "$format" {} + 2>/dev/null
exit 0`
	var output strings.Builder
	if err := d.forEach(ctx, folders, &output, "sh", "-c", script, "sh"); err != nil {
		return err
	}
	for record := range strings.SplitSeq(strings.TrimSuffix(output.String(), "//\n"), "//\n") {
		name, file, err := parseStat(record)
		if err != nil {
			return err
		}
		if name == "." || found[path.Dir(name)].mode.IsDir() {
			found[name] = file
		}
	}
	return nil
}

func parseStat(record string) (name string, file guestFile, err error) {
	fields := strings.SplitN(record, "|", 8)
	if len(fields) < 8 {
		return "", file, fmt.Errorf("cannot read the list of its files, at %.80q: a sync needs the find and stat of GNU or BusyBox", record)
	}
	number := func(text string, base int) int64 { n, _ := strconv.ParseInt(text, base, 64); return n }
	mode := number(fields[0], 16)
	file.mode = fs.FileMode(mode).Perm()
	switch mode & unix.S_IFMT {
	case unix.S_IFREG:
	case unix.S_IFDIR:
		file.mode |= fs.ModeDir
	case unix.S_IFLNK:
		file.mode |= fs.ModeSymlink
	default:
		file.mode |= fs.ModeIrregular
	}
	_, fraction, _ := strings.Cut(fields[6], ".")
	fraction, _, _ = strings.Cut(fraction, " ")
	file.owner, file.device = owner{int(number(fields[1], 10)), int(number(fields[2], 10))}, fields[3]
	file.size, file.modified = number(fields[4], 10), time.Unix(number(fields[5], 10), number(fraction, 10))
	return path.Clean(fields[7]), file, nil
}

// isSystemFolder reports whether an entry is, or leads to, a folder without which Linux does not boot, join its
// network or let a user log in and become root. A folder further down, such as /etc/nginx, is the user's to fill.
func (d destination) isSystemFolder(name string) bool {
	return leadsTo(path.Join(d.path, name), systemFolders)
}

var systemFolders = strings.Fields(`
	/bin /boot /dev/pts /lib /lib64 /proc /run/sshd /sbin /sys /tmp /var/empty /var/lib/mctl /var/run /var/tmp
	/etc/NetworkManager/system-connections /etc/init.d /etc/netplan /etc/network/interfaces.d /etc/pam.d /etc/security
	/etc/ssh/sshd_config.d /etc/sudoers.d /etc/sysconfig/network-scripts /etc/systemd/network /etc/systemd/system
	/usr/bin /usr/lib/aarch64-linux-gnu /usr/lib/modules /usr/lib/openssh /usr/lib/systemd/system /usr/lib/x86_64-linux-gnu
	/usr/lib64 /usr/libexec /usr/sbin /usr/share/empty.sshd`)

// keepsAttributes reports whether an entry has to keep its type, owner and mode. sshd refuses a key if
// others may write in a folder on the way to it.
func (d destination) keepsAttributes(name string) bool {
	return d.isSystemFolder(name) || leadsTo(path.Join(d.path, name), d.sshFolders)
}

// leadsTo reports whether a path is one of the folders, or lies above one.
func leadsTo(path string, folders []string) bool {
	return path == "/" || slices.ContainsFunc(folders, func(folder string) bool {
		rest, found := strings.CutPrefix(folder, path)
		return found && (rest == "" || rest[0] == '/')
	})
}

// inSSHFolder reports whether an entry lies in the user's .ssh.
func (d destination) inSSHFolder(name string) bool {
	return slices.Contains(d.sshFolders, path.Dir(path.Join(d.path, name)))
}

// isLoginFile reports whether an entry holds the keys or the accounts that mctl logs in with.
func (d destination) isLoginFile(name string) bool {
	full := path.Join(d.path, name)
	return (path.Base(name) == "authorized_keys" && d.inSSHFolder(name)) || strings.HasPrefix(full, "/etc/ssh/ssh_host_") ||
		slices.Contains([]string{"/etc/passwd", "/etc/shadow", "/etc/group", "/etc/sudoers"}, full)
}
