package guest

import (
	"context"
	"errors"
	"strconv"
	"time"

	"mctl/pkg/ssh"
)

// An engine's own image need have neither cloud-init nor a key that opens it. Its guest gets the
// script of a box through the engine, in place of a first SSH connection.

// unfitImage is the status with which the script says that the image cannot be used.
const unfitImage = 78

func (g Guest) bootstrapNative(ctx context.Context) error {
	replaceKeys, err := g.keys()
	if err != nil {
		return err
	}
	account := newPart("account", "LOGIN_USER", g.Record.User, "CLOUD_INIT", g.Record.CloudInit, "UNFIT", strconv.Itoa(unfitImage))
	text := script(account.text(), g.doasRule(), g.firstSetUp(replaceKeys), newPart("sshd").text())
	started := time.Now()
	output, err := g.Execute(ctx, text)
	logScript(ctx, text, started, err)
	g.passWarnings(output)
	if exit, failed := errors.AsType[*ssh.ExitError](err); failed && exit.Status == unfitImage {
		return permanent{errors.New(exit.Detail)}
	}
	return err
}

// nativeUserData keeps the image's cloud-init, if it has any, from undoing what the script has set.
type nativeUserData struct {
	DeleteKeys       bool   `yaml:"ssh_deletekeys"`
	KeyTypes         []text `yaml:"ssh_genkeytypes"`
	PreserveHostname bool   `yaml:"preserve_hostname"`
	ManageHosts      bool   `yaml:"manage_etc_hosts"`
	// The script comes only after cloud-init, which may need the proxy to install sshd.
	BootCommands [][]text `yaml:"bootcmd,omitempty"`
	RunCommands  [][]text `yaml:"runcmd,omitempty"`
}

func (g Guest) nativeSeed() (map[string][]byte, error) {
	data := nativeUserData{KeyTypes: []text{"ed25519"}, PreserveHostname: true, RunCommands: g.proxyFor("runcmd")}
	if early := g.setUp(g.Outside.parts(), nil); early != "" && len(g.CloudInit) > 0 {
		early = "KEYS_FOLLOW=yes\n" + early // there may be no sshd to reload yet, and bootstrap does these parts again
		data.BootCommands = append([][]text{{"cloud-init-per", "once", "mctl", "sh", "-c", text(script(early))}}, g.proxyFor("bootcmd")...)
	}
	user, err := withUsersOwn(data, g.CloudInit)
	return map[string][]byte{"user-data": user}, err
}
