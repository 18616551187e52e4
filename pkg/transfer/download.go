package transfer

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"mctl/pkg/ssh"
)

//go:embed scripts/send.sh
var sendScript string

// Download copies a file or a folder from the guest, with its modes and the
// links in it. It arrives by name in to if that is a folder or ends in a slash;
// otherwise it becomes to. Nothing is replaced until all of it has arrived, and
// whatever the guest sends, nothing is written elsewhere or through a link.
// Refusing an archive closes the connection.
func (g Guest) Download(ctx context.Context, source, to string) error {
	source = guestPath(source)
	folder, name := filepath.Split(to)
	switch info, err := os.Stat(to); {
	case name == "", err == nil && info.IsDir():
		folder, name = to, nameOf(source)
	case folder == "/dev/", err == nil && !info.Mode().IsRegular():
		return fmt.Errorf("%s is a device or a pipe, which a copy would replace: print a file with `mctl ssh -c 'cat FILE'`", to)
	}
	d, err := newDelivery(filepath.Clean(folder), name)
	if err != nil {
		return err
	}
	defer d.close()

	archive, sender := io.Pipe()
	received := make(chan error, 1)
	go func() {
		err := d.receive(archive)
		if err == nil || errors.Is(err, io.ErrUnexpectedEOF) {
			_, _ = io.Copy(io.Discard, archive) // tar pads its end
		} else {
			g.Client.Close() // or the guest would wait for ever to send the rest
		}
		_ = archive.Close()
		received <- err
	}()
	var stderr complaints
	err = g.Client.Run(ctx, ssh.Command{Line: g.line(ssh.EndGreeting+sendScript, source), Stdout: &ssh.GreetingFilter{To: sender}, Stderr: &stderr})
	_ = sender.Close()
	refusal := <-received
	switch {
	case refusal != nil && !errors.Is(refusal, io.ErrUnexpectedEOF):
		return refusal
	case err != nil && !onlyChanged(err, &stderr):
		return stderr.explain(err)
	case refusal != nil:
		return errors.New("the guest's archive ends too soon: copy again")
	}
	return d.place()
}

// onlyChanged reports whether tar minds no more than a file that was written to
// while it read, as logs are.
func onlyChanged(err error, stderr *complaints) bool {
	exit, exited := errors.AsType[*ssh.ExitError](err)
	return exited && exit.Status == 1 && strings.Contains(stderr.String(), "file changed as we read it")
}
