package copy

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"al.essio.dev/pkg/shellescape"

	"mctl/pkg/debuglog"
	"mctl/pkg/guest"
	"mctl/pkg/machinefile"
	"mctl/pkg/remedy"
	"mctl/pkg/ssh"
)

//go:embed scripts/sync.sh
var syncScript string

// By default rsync overlooks an edit that keeps a file's size and second.
const exactTimes = "--modify-window=-1"

// FindRsync returns the path of this host's rsync.
func FindRsync() (string, error) { return remedy.Find("rsync", remedy.Rsync) }

// CheckRsync says what keeps this host from syncing.
func CheckRsync() error {
	_, noRsync := FindRsync()
	_, noSSH := ssh.Find()
	if err := errors.Join(noRsync, noSSH); err != nil {
		return fmt.Errorf("cannot sync folders: %w", err)
	}
	return nil
}

// CheckFolder says why a folder of the host cannot be synced.
func CheckFolder(from string) error {
	resolved, err := filepath.EvalSymlinks(from)
	if err != nil {
		return fmt.Errorf("cannot sync %s: %w", from, Cause(err))
	}
	if slices.Contains(strings.Split(resolved, "/"), stateFolder) {
		return fmt.Errorf("cannot sync %s: %s holds the machines' keys, and never goes to a guest", from, stateFolder)
	}
	if info, err := os.Stat(resolved); err != nil || !info.IsDir() {
		return fmt.Errorf("cannot sync %s: it is not a folder", from)
	}
	return nil
}

// An Rsync syncs folders to one machine.
type Rsync struct {
	// Alias is the machine's name in the ssh_config at Config.
	Config, Alias string
	User          string
	// Folders are all the machine's synced folders, of any type. One that lies
	// inside another is safe from the outer one's deletes.
	Folders []machinefile.Sync
	Environ []string
}

// Sync brings one folder up to date in the guest.
func (r Rsync) Sync(ctx context.Context, folder machinefile.Sync) error {
	if err := CheckFolder(folder.From); err != nil {
		return err
	}
	args := r.args(folder)
	message, err := r.run(ctx, nil, nil, "rsync", append([]string{exactTimes}, args...)...)
	if err != nil && strings.Contains(message, "unknown option") { // before rsync 3.1.3
		message, err = r.run(ctx, nil, nil, "rsync", args...)
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil, vanished(err):
		return nil
	// rsync cannot work through a login shell that prints a greeting.
	case strings.Contains(message, "mctl: no rsync"), strings.Contains(message, "is your shell clean"):
		if err := r.syncByTar(ctx, folder); err != nil {
			return cmp.Or(context.Cause(ctx), fmt.Errorf("syncing %s: %w", folder.To, err))
		}
		return nil
	case message != "":
		return fmt.Errorf("syncing %s: %s", folder.To, message)
	}
	return fmt.Errorf("syncing %s: rsync: %w", folder.To, err)
}

// vanished reports whether rsync's only complaint is that a file went away while it ran.
func vanished(err error) bool {
	exit, exited := errors.AsType[*exec.ExitError](err)
	return exited && exit.ExitCode() == 24
}

// sshOptions are for the ssh that reaches the guest, before -F.
const sshOptions = "-a -o BatchMode=yes -o ConnectTimeout=60"

// commandInFolder returns the guest's command line that makes the folder and runs a command in it.
func (r Rsync) commandInFolder(folder machinefile.Sync, command ...string) string {
	words := append([]string{"sh", "-c", syncScript, "sh", folder.To, r.User, guest.AsRoot(r.User, "sh")}, command...)
	return ssh.PortableLine(shellescape.QuoteCommand(words))
}

func (r Rsync) args(folder machinefile.Sync) []string {
	return append(r.filterArgs(folder),
		// rsync splits this itself, and reads a doubled quote as a quote.
		"--rsh=ssh "+sshOptions+" -F '"+strings.ReplaceAll(r.Config, "'", "''")+"'",
		// The script enters the destination, because rsync would expand wildcards in it.
		"--rsync-path="+r.commandInFolder(folder, "rsync"),
		"--", folder.From+"/", r.Alias+":.")
}

// filterArgs returns the options that say what is sent and what is deleted.
func (r Rsync) filterArgs(folder machinefile.Sync) []string {
	args := []string{
		"--recursive", "--links", "--perms", "--times",
		// The first rule that matches wins.
		"--filter=- " + stateFolder,
	}
	if folder.Delete {
		args = append(args, "--delete")
	}
	for _, other := range r.Folders {
		if inside, found := strings.CutPrefix(other.To, folder.To+"/"); found {
			args = append(args, "--filter=P /"+EscapeGlob(inside)+"/***")
		}
	}
	// Not --exclude, to which "!" means: forget the rules so far.
	for _, pattern := range folder.Exclude {
		if !strings.HasPrefix(pattern, "+ ") && !strings.HasPrefix(pattern, "- ") {
			pattern = "- " + pattern
		}
		args = append(args, "--filter="+pattern)
	}
	return args
}

// EscapeGlob returns the pattern that matches only the name.
var EscapeGlob = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace

// run runs rsync or ssh on this host, and returns the start of what it said on stderr.
func (r Rsync) run(ctx context.Context, stdin io.Reader, stdout io.Writer, program string, args ...string) (message string, err error) {
	var stderr StderrHead
	process := exec.CommandContext(ctx, program, args...)
	process.Env, process.Stdin, process.Stdout, process.Stderr = r.Environ, stdin, stdout, &stderr
	// SIGTERM lets rsync end ssh, and so the guest's side.
	process.Cancel = func() error { return process.Process.Signal(syscall.SIGTERM) }
	process.WaitDelay = time.Second
	started := time.Now()
	if err = process.Run(); errors.Is(err, exec.ErrWaitDelay) {
		err = nil // a ControlPersist master for the jump host keeps stderr open
	}
	debuglog.Result(debuglog.About(ctx, r.Alias), "sync", started, err, slog.String("program", program), slog.String("said", stderr.String()))
	return stderr.String(), err
}
