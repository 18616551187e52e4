package vagrantfile

import (
	"cmp"
	"os"
	"path"
	"regexp"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

// guestFolder returns the folder in which ansible_local runs.
func guestFolder(provisioningPath *value) string {
	return cmp.Or(provisioningPath.String(), "/vagrant")
}

// fromGuest returns a function that finds ansible_local's files on the host.
func (m *machine) fromGuest(provisioningPath *value) func(*value) *value {
	return func(v *value) *value {
		if v.String() == "" {
			return nil
		}
		guest := v.text
		if !path.IsAbs(guest) {
			guest = path.Join(guestFolder(provisioningPath), guest)
		}
		if host, found := m.onHost(guest); found {
			return newText(host, v.at)
		}
		return newText(strings.TrimPrefix(v.text, "/vagrant/"), v.at)
	}
}

// mustStayInGuest reports whether a playbook cannot be run from the host: because
// only the guest has it, or because "local" in it would then be the user's own
// computer.
func (c *converter) mustStayInGuest(m *machine, options *value) bool {
	playbook := m.fromGuest(options.get("provisioning_path"))(options.get("playbook"))
	if playbook == nil {
		return false
	}
	local := regexp.MustCompile(`(?m)^[^#\n]*\b(hosts:[\s"'\[-]*(localhost|127\.0\.0\.1)|(ansible_)?connection:[ "']*local)\b`)
	imported := regexp.MustCompile(`(?m)\b(?:import_playbook|include):[ "']*([\w./-]+)`)
	seen := map[string]bool{}
	for files := []string{c.absolute(playbook.text)}; len(files) > 0; files = files[1:] {
		content, err := os.ReadFile(files[0])
		if err != nil && len(seen) == 0 || local.Match(content) {
			return true
		}
		if !seen[files[0]] {
			for _, parts := range imported.FindAllStringSubmatch(string(content), -1) {
				files = append(files, path.Join(path.Dir(files[0]), parts[1]))
			}
		}
		seen[files[0]] = true
	}
	return false
}

// ansibleInGuest returns a shell step that does what ansible_local did.
func (c *converter) ansibleInGuest(m *machine, options *value) *value {
	at := options.at
	c.note(at, "ansible_local is now a shell step that runs Ansible in the guest, since its playbook is not on the host or is aimed at localhost")
	var lines []string
	if !options.take("install").isFalse() {
		lines = append(lines, "command -v ansible-playbook || sudo sh -c 'apt-get update && apt-get install -y ansible || dnf install -y ansible-core'")
	}
	lines = append(lines, "cd "+shellescape.Quote(guestFolder(options.take("provisioning_path"))))
	if roles := options.take("galaxy_role_file"); roles != nil {
		lines = append(lines, "ansible-galaxy install -r "+shellescape.Quote(roles.text))
	}
	env := newMap(at).set("ANSIBLE_CONFIG", options.take("config_file").asText())
	command := []string{"ansible-playbook"}
	if inventory := options.take("inventory_path"); inventory != nil {
		command = append(command, "-i", shellescape.Quote(inventory.text))
	} else {
		command = append(command, `-c local -i "$MCTL_MACHINE,"`)
	}
	if limit := options.get("limit"); limit.String() == m.original {
		options.take("limit")
	}
	if options.take("become", "sudo").isTrue() {
		command = append(command, "--become")
	}
	if level := verbosity(options.take("verbose")); level != nil {
		command = append(command, "-"+level.text)
	}
	for _, key := range []string{"limit", "become_user", "tags", "skip_tags", "start_at_task", "vault_password_file"} {
		if v := options.take(key); v != nil {
			command = append(command, shellescape.Quote("--"+strings.ReplaceAll(key, "_", "-")+"="+strings.Join(v.strings(), ",")))
		}
	}
	if vars := options.take("extra_vars").orNil(); vars.is(mapping) {
		env.set("EXTRA_VARS", newText(flow(c.withoutFetchedSecrets(vars)), vars.at))
		command = append(command, `-e "$EXTRA_VARS"`)
	} else if vars != nil {
		command = append(command, "-e", shellescape.Quote("@"+strings.TrimPrefix(vars.text, "@")))
	}
	command = append(append(command, options.take("raw_arguments").strings()...), shellescape.Quote(options.take("playbook").text))
	c.noteAnsibleSettings(options, "ansible_local.")
	script := "set -e\n" + strings.Join(append(lines, strings.Join(command, " ")), "\n") + "\n"
	return newMap(at).set("inline", newText(script, at)).set("env", env.orNil()).set("privileged", newBool(false, at))
}
