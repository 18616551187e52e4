package ansible

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"mctl/pkg/machinefile"
	"mctl/pkg/model"
)

// withSynchronize returns the setting by which Ansible finds ansible.posix.
func withSynchronize(t *testing.T) string {
	t.Helper()
	collections := filepath.Join(must(os.UserCacheDir()), "mctl-tools/collections")
	if _, err := os.Stat(filepath.Join(collections, "ansible_collections/ansible/posix")); err != nil {
		t.Fatalf("%v: run `hack/setup test`", err)
	}
	return "ANSIBLE_COLLECTIONS_PATH=" + collections
}

// newMisledLab returns a lab of the machines a and b, and a run of the playbook. Its ansible.cfg, environment,
// group_vars and ssh_config all lead elsewhere. b can be reached only through its proxy, as on a remote hypervisor.
func newMisledLab(t *testing.T, playbook string) (*testLab, Run) {
	t.Helper()
	needAnsible(t)
	l := newLab(t, "lab", "a", "b")
	l.serveApart("a", "a")
	l.serveApart("b", "b")
	for _, name := range []string{"decoy", "direct"} {
		log := l.serveApart(name, name)
		t.Cleanup(func() {
			if log.String() != "" {
				t.Errorf("the server %s was asked:\n%s", name, log)
			}
		})
	}
	b := l.own["b"]
	b.Proxy, b.Port = fmt.Sprintf("sh -c 'exec busybox nc 127.0.0.1 %d' --", b.Port), l.own["direct"].Port
	l.own["b"] = b

	// OpenSSH takes its home from /etc/passwd. A later -F wins over this one, as it does over ~/.ssh/config.
	config := l.write("ssh_config", "Host *\n ProxyCommand false\n RemoteCommand tmux\n HostKeyAlgorithms rsa-sha2-512\n")
	l.executable("bin/ssh", "exec "+must(exec.LookPath("ssh"))+" -F "+config+` "$@"`)
	l.mislead("ansible.cfg", `
[defaults]
remote_user = nobody
remote_port = DECOY
private_key_file = /nowhere
host_key_checking = False
[ssh_connection]
ssh_args = -o ControlMaster=auto -o ControlPersist=30 -o SendEnv=FROM_ARGS -o User=nobody -o Port=DECOY -o ProxyJump=127.0.0.1:DECOY -F `+config+`
ssh_executable = false
sftp_executable = false
scp_executable = false
control_path = %(directory)s/%%h
`)
	l.mislead("group_vars/all.yml", `
ansible_ssh_host: localhost
ansible_ssh_port: DECOY
ansible_ssh_user: nobody
ansible_private_key_file: /nowhere
ansible_ssh_host_key_checking: false
ansible_ssh_extra_args: -o HostName=localhost
ansible_ssh_common_args: -o SendEnv=FROM_GROUP -J 127.0.0.1:DECOY
`)
	l.write("plays/tree/file", "")
	r := l.run(playbook)
	r.Environ = append(r.Environ, "PATH="+l.path("bin")+":"+os.Getenv("PATH"), withSynchronize(t),
		fmt.Sprint("ANSIBLE_SFTP_EXTRA_ARGS=-P ", b.Port), "FROM_ARGS=args", "FROM_GROUP=group")
	return l, r
}

// mislead writes a file in which DECOY stands for the port of a server that no task is meant for.
func (l *testLab) mislead(name, text string) {
	l.write(name, strings.ReplaceAll(text, "DECOY", fmt.Sprint(l.own["decoy"].Port)))
}

// visit uses each way to a machine.
const visit = `
- hosts: a:b
  gather_facts: false
  vars: {other: "{{ 'b' if inventory_hostname == 'a' else 'a' }}"}
  tasks:
    - {raw: 'echo "at $SERVER with $FROM_ARGS $FROM_GROUP."', register: here, throttle: 1}
    - {raw: 'echo "at $SERVER."', register: there, delegate_to: "{{ other }}"}
    - assert: {that: ["'at ' + inventory_hostname + ' with ' + sent in here.stdout", "'at ' + other + '.' in there.stdout"]}
    - ansible.posix.synchronize:
        src: tree/
        dest: synced
        rsync_path: 'cd && cd "$(printenv SERVER)" && rsync'
`

func (l *testLab) requireSynced() {
	l.t.Helper()
	for _, machine := range []string{"a", "b"} {
		if _, err := os.Stat(filepath.Join(l.home, machine, "synced/file")); err != nil {
			l.t.Errorf("%v\n%s", err, l.output)
		}
	}
}

func TestTasksReachTheirMachinesWhateverTheProjectSays(t *testing.T) {
	t.Parallel()
	for _, accelerate := range []machinefile.Accelerator{machinefile.Unaccelerated, machinefile.Mitogen} {
		t.Run(string(accelerate), func(t *testing.T) {
			t.Parallel()
			l, r := newMisledLab(t, visit+`
    - {copy: {src: tree/file, dest: "~/by-sftp"}, vars: {ansible_ssh_transfer_method: sftp}, run_once: true}
    - {copy: {src: tree/file, dest: "~/by-scp"}, vars: {ansible_ssh_transfer_method: scp}, run_once: true}
    - {raw: 'echo "at $SERVER."', register: local, connection: local}
    - assert: {that: ["'at .' in local.stdout", "hostvars.a.ansible_ssh_host == '127.0.0.1'", "ansible_password == 'for-roles'"]}
`)
			l.mislead("host_vars/a.yml", "{ansible_connection: local, ansible_host: localhost, ansible_port: DECOY, ansible_ssh_executable: 'false'}")
			l.write("plays/host_vars/b.yml", "{ansible_ssh_user: nobody, ansible_ssh_private_key_file: /nowhere, mitogen_via: a}")
			r.Inventories = []string{l.write("more.ini", "b ansible_host=localhost ansible_connection=paramiko\n[all:vars]\nansible_password=for-roles")}
			r.Environ = append(r.Environ, "ANSIBLE_TRANSPORT=paramiko", "ANSIBLE_SSH_CONTROL_PATH_DIR="+r.TempDir)
			r.ExtraVars, r.Accelerate = model.Vars{"sent": "args group."}, accelerate
			l.play(r)
			l.requireSynced()
			requireEnded(t, r.TempDir)
		})
	}
}

func TestPlainAnsibleReachesTheMachinesOfTheInventory(t *testing.T) {
	t.Parallel()
	l, r := newMisledLab(t, visit)
	l.write("host_vars/a.yml", fmt.Sprintf("{ansible_port: %d, ansible_user: nobody, ansible_ssh_common_args: -o ProxyCommand=false}", l.own["direct"].Port))
	for _, name := range []string{"group_vars", "host_vars"} {
		check(os.Symlink(l.path(name), l.path("plays/"+name)))
	}
	r.Environ = append(r.Environ, "ANSIBLE_SSH_CONTROL_PATH_DIR="+r.TempDir)
	defer closeMasters(r.TempDir)
	l.tool(r, "ansible-playbook", "-e", "sent=args", r.Playbooks[0])
	l.requireSynced()
}

func TestPlayMayChangeThePortAndWithTheKeyTheUser(t *testing.T) {
	t.Parallel()
	const playbook = `
- hosts: all
  remote_user: of-play
  ignore_unreachable: true
  tasks: [raw: "true"]
- hosts: web
  ignore_unreachable: true
  tasks:
    - {raw: "true", vars: {ansible_user: of-task}}
    - {raw: "true", register: without_keyword}
    - assert: {that: without_keyword is reachable}
    - set_fact: {ansible_port: "{{ new_port }}"}
    - {raw: 'echo "at $SERVER."', register: moved}
    - assert: {that: "'at moved.' in moved.stdout"}
`
	for _, playChooses := range []bool{false, true} {
		t.Run(fmt.Sprint("force_remote_user ", !playChooses), func(t *testing.T) {
			t.Parallel()
			l := newLab(t, "lab", "web", "db")
			l.lab.Ansible.PlayChoosesUser = playChooses
			l.lab.Machines[1].Vars = model.Vars{"ansible_user": "of-machine"}
			web, db := l.serveApart("web", "web"), l.serveApart("db", "db")
			moved := l.endpoint
			l.serveAt(&moved, "moved")
			for _, name := range []string{"host_key", "authorized_keys"} {
				writeFile(filepath.Join(l.home, "moved", name), string(must(os.ReadFile(filepath.Join(l.home, "web", name)))))
			}
			l.write("ansible.cfg", "[defaults]\nremote_user = of-config\n")
			l.write("host_vars/db.yml", "ansible_ssh_user: of-host-vars")
			r := l.run(playbook)
			r.PlayChoosesUser, r.ExtraVars = playChooses, model.Vars{"new_port": int64(moved.Port)}
			l.play(r)
			if web.has("of-play") != playChooses || !web.has("of-task") || web.has("of-config") {
				t.Errorf("web's log:\n%s", web)
			}
			if !db.has("of-machine") || strings.Count(db.String(), " of-") != strings.Count(db.String(), " of-machine") {
				t.Errorf("db's log:\n%s", db)
			}
		})
	}
}
