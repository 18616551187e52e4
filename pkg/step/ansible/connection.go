package ansible

import (
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/google/renameio/v2"

	"mctl/pkg/model"
	"mctl/pkg/ssh"
	"mctl/pkg/state"
	"mctl/pkg/yaml11"
)

// wrapper is what Ansible runs in place of ssh, sftp, scp and rsync.
//
//go:embed wrapper.bash
var wrapper string

// What a machine's own vars add to SSH's arguments stands between these two options, by which the
// wrapper knows to keep it. To OpenSSH they mean nothing.
const (
	ownArgsBegin = "-o IgnoreUnknown=MctlMachineVars"
	ownArgsEnd   = "-o IgnoreUnknown=MctlMachineVarsEnd"
)

var argumentVariables = []string{
	"ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args", "ansible_sftp_extra_args", "ansible_scp_extra_args",
}

// A connection is how Ansible reaches one machine.
type connection struct {
	endpoint ssh.Endpoint
	dir      string     // the machine's folder for Ansible
	own      model.Vars // the machine's vars, which win
	// playChoosesUser leaves the user to a play's remote_user.
	playChoosesUser bool
}

// sets reports whether the machine's vars have ansible_NAME, in either spelling.
func (c connection) sets(name string) bool {
	_, short := c.own["ansible_"+name]
	_, long := c.own["ansible_ssh_"+name]
	return short || long
}

// vars returns the host variables that lead to the machine.
func (c connection) vars() yaml11.Mapping {
	program := func(name string) yaml11.Literal { return yaml11.Literal(filepath.Join(c.dir, name)) }
	// synchronize splits this value into words. When it is delegated to a guest it runs there, where
	// the wrapper does not exist.
	rsync := shellescape.QuoteCommand([]string{"/bin/sh", "-c", `test -x "$0" && exec "$0" "$@"; exec rsync "$@"`, string(program("rsync"))})
	vars := yaml11.Mapping{
		{Key: "ansible_host", Value: yaml11.Literal(c.endpoint.Host)},
		{Key: "ansible_port", Value: c.endpoint.Port},
		{Key: "ansible_user", Value: yaml11.Literal(c.endpoint.User)},
		{Key: "ansible_ssh_private_key_file", Value: yaml11.Literal(keyFile(c.endpoint))},
		{Key: "ansible_ssh_common_args", Value: yaml11.Literal(c.commonArgs())},
		{Key: "ansible_host_key_checking", Value: true},
		{Key: "ansible_ssh_executable", Value: program("ssh")},
		{Key: "ansible_sftp_executable", Value: program("sftp")},
		{Key: "ansible_scp_executable", Value: program("scp")},
		{Key: "ansible_rsync_path", Value: yaml11.Literal(rsync)},
		{Key: "mctl_ansible_dir", Value: yaml11.Literal(c.dir)},
		{Key: "mctl_user", Value: yaml11.Literal(c.endpoint.User)},
	}
	if _, set := c.own["ansible_ssh_common_args"]; set {
		vars = append(vars, yaml11.Entry{Key: "mctl_ssh_args", Value: yaml11.Literal(c.commonArgs())})
	}
	return slices.DeleteFunc(vars, func(e yaml11.Entry) bool {
		// Of Ansible's synonyms, only ansible_private_key_file would lose to the spelling above.
		return e.Key == "ansible_user" && c.playChoosesUser || e.Key == "ansible_ssh_private_key_file" && c.sets("private_key_file")
	})
}

// ownVars returns the machine's vars, with their arguments for SSH marked.
func (c connection) ownVars() model.Vars {
	vars := maps.Clone(c.own)
	for _, name := range argumentVariables {
		args, isText := vars[name].(string)
		if !isText {
			continue
		}
		args = ownArgsBegin + " " + args + " " + ownArgsEnd
		if name == "ansible_ssh_common_args" {
			// Older Mitogens expand no template here, so one is used only where the text needs it.
			mctls := c.commonArgs()
			if strings.Contains(mctls, "{") {
				mctls = "{{ mctl_ssh_args }}"
			}
			args += " " + mctls
		}
		vars[name] = args
	}
	return vars
}

// options returns the endpoint's options as arguments.
func (c connection) options() []string {
	var args []string
	for _, name := range []string{"ansible_host_key_checking", "ansible_ssh_host_key_checking"} {
		if value, set := c.own[name]; set && slices.Contains([]string{"false", "no", "off", "0"}, strings.ToLower(fmt.Sprint(value))) {
			args = []string{"-o", "StrictHostKeyChecking=no"}
		}
	}
	for _, o := range c.endpoint.Options() {
		args = append(args, "-o", o.Name+"="+o.Value)
	}
	return args
}

// commonArgs is for what reads the inventory and runs ssh by itself, as testinfra does.
func (c connection) commonArgs() string {
	args := c.options()
	if c.playChoosesUser {
		args = append(args, "-o", "User="+c.endpoint.User)
	}
	return shellescape.QuoteCommand(args)
}

// keyFile escapes what Ansible does not: it puts the path between double
// quotes in an IdentityFile option, as it is.
func keyFile(e ssh.Endpoint) string {
	return strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(ssh.EscapeTokens(e.KeyFile))
}

// settings returns the file that the wrapper reads.
func (c connection) settings() string {
	var b strings.Builder
	set := func(name, value string, applies bool) {
		if applies {
			fmt.Fprintf(&b, "%s=%s\n", name, shellescape.Quote(value))
		}
	}
	set("host", c.endpoint.Host, !c.sets("host"))
	set("port", strconv.Itoa(c.endpoint.Port), !c.sets("port"))
	set("user", c.endpoint.User, !c.sets("user") && !c.playChoosesUser)
	set("default_user", c.endpoint.User, true)
	set("own_control_path", "1", c.sets("control_path") || c.sets("control_path_dir"))
	fmt.Fprintf(&b, "options=(%s)\n", shellescape.QuoteCommand(c.options()))
	return b.String()
}

// install writes the programs that vars names.
func (c connection) install() error {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return err
	}
	err := errors.Join(
		replaceFile(filepath.Join(c.dir, "settings"), c.settings(), 0o600),
		replaceFile(filepath.Join(c.dir, "ssh"), wrapper, 0o700),
	)
	for _, name := range []string{"sftp", "scp", "rsync"} {
		if target, _ := os.Readlink(filepath.Join(c.dir, name)); target != "ssh" {
			err = errors.Join(err, renameio.Symlink("ssh", filepath.Join(c.dir, name)))
		}
	}
	if _, missing := os.Stat(filepath.Join(c.dir, lifeFile)); missing != nil {
		err = errors.Join(err, beginLife(c.dir))
	}
	return err
}

// replaceFile leaves a file alone that has the text, and never shows half of one: an Ansible may be running.
func replaceFile(path, text string, mode fs.FileMode) error {
	if old, err := os.ReadFile(path); err == nil && string(old) == text {
		return os.Chmod(path, mode) // which a copy through an archive may have lost
	}
	return renameio.WriteFile(path, []byte(text), mode, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
}

const (
	// lifeFile holds a random word, with which the names of the machine's SSH control sockets begin.
	lifeFile = "life"
	// factsFolder is the machine's fact cache.
	factsFolder = "facts"
)

func beginLife(dir string) error {
	const length = 8 // a socket's whole path has to be short
	return replaceFile(filepath.Join(dir, lifeFile), rand.Text()[:length]+"\n", 0o600)
}

// Forget drops a machine's cached facts, and keeps Ansible from the SSH masters that it has for it. It
// is for a machine that goes back to an earlier state: one that is destroyed takes its folder along.
func Forget(dir state.Dir, machine string) error {
	folder := dir.AnsibleDir(machine)
	if _, err := os.Stat(folder); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return errors.Join(os.RemoveAll(filepath.Join(folder, factsFolder)), beginLife(folder))
}
