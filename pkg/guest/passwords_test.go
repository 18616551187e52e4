package guest

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"mctl/pkg/ssh"
)

// An sshdRoot is a scratchRoot whose sshd_config this host's sshd reads.
type sshdRoot struct {
	scratchRoot
	main string
}

// newSSHDRoot writes the files, in which ROOT stands for the root.
func newSSHDRoot(t *testing.T, main string, files map[string]string) sshdRoot {
	r := sshdRoot{newScratchRoot(t), main}
	for path, text := range files {
		r.write(path, strings.ReplaceAll(text, "ROOT", r.dir))
	}
	must(0, os.WriteFile(r.dir+"/key", []byte(must(ssh.NewKeyPair()).Private()), 0o600))
	if os.Geteuid() == 0 {
		must(0, os.MkdirAll("/run/sshd", 0o755)) // root's sshd insists on it
	}
	return r
}

func (r sshdRoot) apply(allow bool) {
	r.run(r.command(Guest{PasswordLogin: allow}.passwords(true).text()))
}

// takes returns whether a user may log in by password, and by keyboard-interactive.
func (r sshdRoot) takes(user string) [2]bool {
	out := r.run(exec.Command("/usr/sbin/sshd", "-T", "-h", r.dir+"/key", "-f", r.dir+r.main, "-C", "host=h,addr=10.0.0.1,user="+user))
	return [2]bool{strings.Contains(out, "\npasswordauthentication yes\n"), strings.Contains(out, "\nkbdinteractiveauthentication yes\n")}
}

const (
	sshdConfig = "/etc/ssh/sshd_config"
	dropIns    = "Include ROOT/etc/ssh/sshd_config.d/*.conf\n"
)

func TestNoConfigurationOfSSHDKeepsPasswordsOnOrKeepsThemFromBeingAllowed(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs sshd hundreds of times")
	}
	t.Parallel()
	setting := rapid.StringMatching(`(|  |#|\t)(PasswordAuthentication|passwordauthentication|KbdInteractiveAuthentication|ChallengeResponseAuthentication)( |\t|=| = )(yes|no|"yes"|YES|no # why)`)
	other := rapid.SampledFrom([]string{"", " ", "Match User vagrant", "Match all", "MaxAuthTries 3", "PermitTTY yes"})
	file := func(includes ...string) *rapid.Generator[string] {
		line := rapid.OneOf(setting, other, rapid.SampledFrom(append(includes, "")))
		return rapid.Map(rapid.SliceOfN(line, 0, 6), func(lines []string) string { return strings.Join(lines, "\n") })
	}
	rapid.Check(t, func(rt *rapid.T) {
		main := rapid.SampledFrom([]string{sshdConfig, "/usr" + sshdConfig}).Draw(rt, "path")
		r := newSSHDRoot(t, main, map[string]string{
			main:                             rapid.SampledFrom([]string{"", dropIns}).Draw(rt, "top") + file(`include "ROOT/etc/ssh/more" ROOT/etc/ssh/none`).Draw(rt, "main"),
			"/etc/ssh/sshd_config.d/50.conf": file("Include ROOT/etc/ssh/more").Draw(rt, "drop-in"),
			"/etc/ssh/more":                  file().Draw(rt, "more"),
		})
		r.apply(false)
		if got := [][2]bool{r.takes("vagrant"), r.takes("root")}; got[0] != [2]bool{} || got[1] != [2]bool{} {
			rt.Fatalf("sshd takes %v with\n%s", got, r.read(main))
		}
		if r.apply(true); !r.takes("root")[0] && !strings.Contains(r.read(main)+r.read("/etc/ssh/more")+r.read("/etc/ssh/sshd_config.d/50.conf"), "Match all") {
			rt.Fatalf("sshd takes no password with\n%s", r.read(main))
		}
	})
}

func TestAStepTurnsPasswordsOnAgainByTheUsualEdits(t *testing.T) {
	sed := func(script string) func(sshdRoot) {
		return func(r sshdRoot) { r.run(exec.Command("sed", "-i", script, r.dir+r.main)) }
	}
	for name, edit := range map[string]func(sshdRoot){
		"sed on the value": sed("s/PasswordAuthentication no/PasswordAuthentication yes/"),
		"sed on the line":  sed(`s/^#\?PasswordAuthentication.*/PasswordAuthentication yes/`),
		"a drop-in":        func(r sshdRoot) { r.write("/etc/ssh/sshd_config.d/passwords.conf", "PasswordAuthentication yes\n") },
		"lineinfile, which replaces the last match": func(r sshdRoot) {
			r.write(r.main, regexp.MustCompile(`(?s)^(.*\n)#?PasswordAuthentication[^\n]*`).ReplaceAllString(r.read(r.main), "${1}PasswordAuthentication yes"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newSSHDRoot(t, sshdConfig, map[string]string{
				sshdConfig:                       dropIns + "#PasswordAuthentication yes\nMatch User vagrant\n\tPasswordAuthentication yes\n",
				"/etc/ssh/sshd_config.d/50.conf": "PasswordAuthentication yes\n",
			})
			r.apply(false)
			equal(t, r.takes("vagrant"), [2]bool{false, false})
			edit(r)
			equal(t, r.takes("vagrant"), [2]bool{true, false})
		})
	}
}

func TestAConfigurationThatIsRightOrIsTheDistributionsOwnStaysUntouched(t *testing.T) {
	for main, text := range map[string]string{
		sshdConfig:          "PasswordAuthentication no\nKbdInteractiveAuthentication no\n",
		"/usr" + sshdConfig: dropIns + "#PasswordAuthentication yes\n",
	} {
		r := newSSHDRoot(t, main, map[string]string{main: text})
		before := r.read(main)
		r.apply(false)
		equal(t, []any{r.read(main), r.takes("vagrant")}, []any{before, [2]bool{}})
	}
}

func TestAnOldSSHDGetsTheKeywordThatItHeeds(t *testing.T) {
	r := newSSHDRoot(t, sshdConfig, map[string]string{sshdConfig: "KbdInteractiveAuthentication no\n"})
	r.stub("sshd", "echo 'unknown option -- V' 'OpenSSH_8.0p1, OpenSSL 1.1.1k' >&2; exit 1")
	r.apply(false)
	equal(t, r.read(sshdConfig), "KbdInteractiveAuthentication no\nPasswordAuthentication no\nChallengeResponseAuthentication no\n")
}

func TestPasswordsGoOffAgainAfterAnImagesSSHPwauthButNotAfterTheUsers(t *testing.T) {
	const late = "/var/lib/cloud/instance/scripts/00-mctl-passwords"
	r, g := newSSHDRoot(t, sshdConfig, map[string]string{sshdConfig: "PasswordAuthentication yes\n", "/var/lib/cloud/instance/scripts/runcmd": ""}), newGuest()
	r.run(r.command(g.passwordsAfterCloudInit()))
	equal(t, r.read(late), "")

	r.write("/etc/cloud/cloud.cfg.d/99_box.cfg", "ssh_pwauth: true\n")
	r.run(r.command(g.passwordsAfterCloudInit()))
	r.run(exec.Command(r.dir + late))
	equal(t, r.takes("vagrant"), [2]bool{})

	g.CloudInit = map[string]any{"ssh_pwauth": true}
	equal(t, g.passwordsAfterCloudInit(), "")
}
