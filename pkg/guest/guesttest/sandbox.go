package guesttest

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os/exec"
	"runtime"
	"strings"
	"sync"
)

// A guest's command runs under bubblewrap, as root of a user namespace that has no network and no other user. Its
// root is a temporary folder. Of the host it sees only these folders of programs, and cannot write to them.
var hostFolders = []string{
	"/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives",
	"/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share",
}

// standIns replace the programs that need a real guest, or would reach the host's kernel.
var standIns = map[string]string{
	"sudo":     `[ "$1" != -n ] || shift; SUDO_USER=$USER exec "$@"`,
	"sync":     "",
	"dmesg":    "echo a fake guest has no kernel",
	"hostname": "cat /etc/hostname",
	"reboot":   "echo a fake guest cannot reboot >&2; exit 1",
}

const standInFolder = "/usr/local/libexec/fake"

// skeleton returns what every guest has, beside its own files.
func skeleton(user string) Files {
	f := Files{"/etc/passwd": "root:x:0:0::/home:/bin/sh\n" + user + ":x:0:0::/home:/bin/sh\n", "/etc/group": "root:x:0:\n"}
	for _, folder := range append(strings.Fields("/dev /proc /home /opt /root /run /srv /tmp /usr/local/bin /var/lib /var/log /var/tmp"), hostFolders...) {
		f.setMeta(folder, meta{Mode: fs.ModeDir | 0o755})
	}
	for name, script := range standIns {
		f[standInFolder+"/"+name] = "#!/bin/sh\n" + script + "\n"
		f.setMeta(standInFolder+"/"+name, meta{Mode: 0o755})
	}
	return f
}

func sandbox(ctx context.Context, root, user, line string) *exec.Cmd {
	args := []string{
		"--unshare-all", "--unshare-user", "--uid", "0", "--gid", "0", "--cap-drop", "ALL", "--cap-add", "CAP_DAC_OVERRIDE",
		"--die-with-parent", "--new-session", "--bind", root, "/", "--dev", "/dev", "--proc", "/proc", "--chdir", "/home",
	}
	for _, folder := range hostFolders {
		args = append(args, "--ro-bind-try", folder, folder)
	}
	command := exec.CommandContext(ctx, "bwrap", append(args, "/bin/sh", "-c", "umask 022\n"+line)...)
	command.Env = []string{"HOME=/home", "USER=" + user, "PATH=" + standInFolder + ":/usr/local/bin:/usr/bin:/bin"}
	return command
}

// checkSandbox tells bubblewrap's own failure from a command's, once.
var checkSandbox = sync.OnceValue(func() error {
	if output, err := exec.Command("bwrap", "--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "--proc", "/proc", "true").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s: install bubblewrap, and allow it user namespaces", err, output)
	}
	return nil
})

// runInSandbox runs a command line with a folder as its root. Whatever the command has left running ends with it.
// The error is the sandbox's.
func runInSandbox(ctx context.Context, root, user, line string, stdin io.Reader, stdout, stderr io.Writer) (status int, err error) {
	if err := checkSandbox(); err != nil {
		return 0, err
	}
	command := sandbox(ctx, root, user, line)
	command.Stdout, command.Stderr = stdout, stderr
	// A pipe of our own, since Run would wait for the end of a stdin that a job keeps open.
	pipe, err := command.StdinPipe()
	if err != nil {
		return 0, err
	}
	go func() {
		_, _ = io.Copy(pipe, stdin) // the command need not read it all
		_ = pipe.Close()
	}()
	// The parent-death signal follows the thread that started the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := command.Run(); command.ProcessState == nil {
		return 0, err
	}
	return command.ProcessState.ExitCode(), nil
}
