//go:build realvm

package vm

import (
	"strings"
	"testing"
)

// opensWithPassword reports whether the password "vagrant" opens a machine over SSH.
func (l *lab) opensWithPassword(machine string) bool {
	l.t.Helper()
	l.write("askpass", "#!/bin/sh\necho vagrant\n")
	l.write("ssh_config", l.run("ssh-config", machine))
	login := l.program("ssh", "-F", "ssh_config", "-o", "PreferredAuthentications=password,keyboard-interactive", "-o", "NumberOfPasswordPrompts=1", machine, "true")
	login.Env = append(login.Env, "SSH_ASKPASS="+l.path("askpass"), "SSH_ASKPASS_REQUIRE=force")
	out, err := login.CombinedOutput()
	if err != nil && !strings.Contains(string(out), "Permission denied") {
		l.t.Fatalf("%v: %s", err, out)
	}
	return err == nil
}

func TestABoxsPasswordOpensSSHOnlyIfTheLabAsksForThat(t *testing.T) {
	needSoak(t)
	t.Parallel()
	maker := newLab(t, system, lean+`
machines: {stock: }
provision:
  - shell: |
      echo vagrant:vagrant | chpasswd
      echo 'PasswordAuthentication yes' >/etc/ssh/sshd_config.d/50-box.conf
      printf 'Match User vagrant\n  PasswordAuthentication yes\n' >>/etc/ssh/sshd_config
      kill -HUP $(cat /var/run/sshd.pid)
`)
	maker.run("up")
	maker.run("up")
	equal(t, "whether a step's edit stands", maker.opensWithPassword("stock"), true)
	maker.run("halt")
	maker.run("package", "stock", "-o", "stock.box")

	for _, up := range []string{"up", "up --warm"} {
		l := newLab(t, system, lean+`
machines:
  closed: {image: `+maker.path("stock.box")+`}
  open: {image: `+maker.path("stock.box")+`, ssh: {password_login: true}}
`)
		opens := func() [2]bool { return [2]bool{l.opensWithPassword("closed"), l.opensWithPassword("open")} }
		l.run(words(up)...)
		equal(t, "what the password opens after "+up, opens(), [2]bool{false, true})
		equal(t, "the password, which the console takes", words(l.ssh("closed", "sudo passwd -S vagrant"))[1], "P")
		equal(t, "the owners and modes", l.ssh("closed", "stat -c '%a %U:%G' .ssh .ssh/authorized_keys /etc/ssh/sshd_config /etc/ssh/*_key /etc/ssh/*.pub | uniq"),
			"700 vagrant:vagrant\n600 vagrant:vagrant\n644 root:root\n600 root:root\n644 root:root")

		l.edit("password_login: true", "password_login: false")
		l.edit("stock.box}", "stock.box, ssh: {password_login: true}}")
		l.run("up")
		equal(t, "what it opens after an edit", opens(), [2]bool{true, false})
		l.run("destroy", "-f")
	}
}
