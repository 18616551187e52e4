package guest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"mctl/pkg/engine"
	"mctl/pkg/state"
)

// A template has no network when it is saved, and a clone none until it has an
// identity. So they are spoken to through a small disk, the mailbox.
const (
	parked       = "# mctl: parked"
	cloneHeading = "# mctl: clone"
)

// Recipe returns a digest of all that may be done inside a template.
func Recipe() string {
	sum := sha256.New()
	names, _ := fs.Glob(scripts, "scripts/*")
	for _, name := range names {
		text, _ := scripts.ReadFile(name)
		sum.Write(text)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// Park has a template that is ready give up its key and its network, and wait for
// a clone's script on the disk of that serial. It is over when Parked says so.
func (g Guest) Park(ctx context.Context, mailbox string) error {
	client, err := g.Login(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	park := newPart("park", "DISK_SERIAL", mailbox, "PARKED", parked, "CLONE_HEADING", cloneHeading,
		"LOGIN_USER", g.Record.User, "CLIENT_KEY", strings.Fields(g.Keys.Client.Public())[1])
	_, err = g.run(ctx, client, AsRoot(g.Record.User, `env HOME_FOLDER="$HOME" sh -s`), script("export HOME_FOLDER\n", park.text()))
	return err
}

// Parked reports whether a mailbox with that content is of a template that can be saved.
func Parked(mailbox []byte) bool { return bytes.HasPrefix(mailbox, []byte(parked)) }

// CloneScript returns the content of a clone's mailbox: the script that turns a copy of
// the template into this guest, and only then lets it on the network.
func (g Guest) CloneScript(template state.Machine) ([]byte, error) {
	replaceKeys, err := g.keys()
	if err != nil {
		return nil, err
	}
	texts := []string{
		"LOGIN_HOME=$HOME_FOLDER\n",
		newPart("timers").text(),
		newPart("renew", "NOW", fmt.Sprint(time.Now().Unix())).text(),
		reseed(true),
		g.setUp(g.settings()[:offlineSettings], nil),
		replaceKeys.text(),
		newPart("rename", "RENAME", renaming(template, g.Record)).text(),
	}
	if !g.Record.Image.Box {
		texts = append(texts, newPart("instance", "OLD_ID", instanceID(template), "NEW_ID", instanceID(g.Record)).text())
	}
	texts = append(texts, "sync\n", newPart("plug").text())
	text := cloneHeading + "\n" + script(texts...) + "exit\n"
	if len(text) > engine.MailboxSize {
		return nil, fmt.Errorf("its identity takes %d bytes, and a mailbox holds %d", len(text), engine.MailboxSize)
	}
	return append([]byte(text), bytes.Repeat([]byte("\n"), engine.MailboxSize-len(text))...), nil
}

// renaming returns a sed script. Its texts are mctl's own, and need no quoting.
func renaming(from, to state.Machine) string {
	var sed strings.Builder
	rename := func(old, replacement string) {
		fmt.Fprintf(&sed, "s/%s/%s/g;", strings.ReplaceAll(old, ".", `\.`), replacement)
	}
	renameMAC := func(old, replacement string) {
		rename(old, replacement)
		rename(strings.ToUpper(old), strings.ToUpper(replacement))
	}
	rename(instanceID(from), instanceID(to))
	renameMAC(from.MAC, to.MAC)
	for i, nic := range from.NICs {
		renameMAC(nic.MAC, to.NICs[i].MAC)
		if nic.Address.IsValid() {
			rename(nic.Address.Addr().String(), to.NICs[i].Address.Addr().String())
		}
		if nic.Address6.IsValid() {
			rename(nic.IP6().String(), to.NICs[i].IP6().String())
		}
	}
	return sed.String()
}
