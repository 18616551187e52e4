package guest

import (
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mctl/pkg/model"
	"mctl/pkg/testenv"
)

func dash(text string) (string, error) {
	shell := exec.Command("dash", "-s")
	shell.Stdin, shell.Env = strings.NewReader(text), []string{"PATH=/usr/bin:/bin"}
	out, err := shell.Output()
	return string(out), err
}

// stampsIn returns the stamps that a set-up script leaves in a guest.
func stampsIn(text string) map[string]string {
	stamps := map[string]string{}
	for _, match := range regexp.MustCompile(`(?m)^stamp (\w+) (\w+)$`).FindAllStringSubmatch(text, -1) {
		stamps[match[1]] = match[2]
	}
	return stamps
}

func TestOnlyThePartsThatChangedRunAgain(t *testing.T) {
	g, stamps := newGuest(), map[string]string(nil)
	g.Record.Image.Box = true
	for _, step := range []struct {
		want   string
		change func()
	}{
		{"hosts identity passwords", func() {}},
		{"", func() { g.Record.CPUs++ }},
		{"hosts", func() { g.Hosts = append(g.Hosts, HostEntry{netip.MustParseAddr("10.0.0.12"), []string{"db"}}) }},
		{"hosts identity", func() { g.Record.Hostname = "www" }},
		{"", func() { g.Record.NICs = []model.NIC{{MAC: "52:00:00:00:00:01"}} }},
		{"nics", func() { g.Record.NICs[0].Configure = true }},
		{"nics", func() { g.Record.NICs = nil }},
		{"grow", func() { g.Record.Disk++ }},
		{"mounts", func() { g.Record.Shares = []model.Share{{To: "/srv"}} }},
		{"mounts", func() { g.Record.Shares = nil }},
		{"passwords", func() { g.PasswordLogin = true }},
		{"passwords", func() { g.PasswordLogin = false }},
		{"", func() { delete(stamps, "passwords") }}, // as in a machine of an earlier release
		{"", func() {}},
		{"grow hosts identity mounts nics", func() { g.Record.UUID = "a clone of its disk" }},
	} {
		step.change()
		ran := stampsIn(g.stale(stamps))
		equal(t, strings.Join(slices.Sorted(maps.Keys(ran)), " "), step.want)
		if stamps == nil {
			stamps = ran
		}
		maps.Copy(stamps, ran)
	}
}

func TestHostsGetsOneBlockAndTheHostnameLeavesLoopback(t *testing.T) {
	const begin, end = "# begin mctl: changes in here are lost\n", "# end mctl\n"
	const block = begin + "10.0.0.11 web\n10.0.0.12 db\n" + end
	const awkward = "# it's \\n $HOME `id` 100%s *\n\n  10.9.0.1\tweb\n127.0.0.2\tweb2  cobweb\n"
	path := filepath.Join(t.TempDir(), "hosts")
	text := script(newPart("hosts", "HOST_NAME", "web", "HOSTS", "10.0.0.11 web\n10.0.0.12 db").text())
	if !strings.Contains(text, "set_block /etc/hosts ") {
		t.Fatal("the script cannot be pointed at another file")
	}
	text = strings.ReplaceAll(text, "/etc/hosts", "'"+path+"'")
	for before, kept := range map[string]string{
		"": "",
		"127.0.0.1 localhost\n127.0.1.1\tweb.example.org web\n": "127.0.0.1 localhost\n",
		"127.0.0.1 web localhost *\n::1 web ip6-localhost\n":    "127.0.0.1 localhost *\n::1 ip6-localhost\n",
		"10.9.0.1 unended": "10.9.0.1 unended\n",
		"10.9.0.1 a\n" + begin + "10.0.0.99 gone\n" + end + "10.9.0.2 b\n": "10.9.0.1 a\n10.9.0.2 b\n",
		awkward: strings.Replace(awkward, "\tweb2  ", " web2 ", 1),
	} {
		must(0, os.WriteFile(path, []byte(before), 0o600))
		for range 2 {
			must(dash(text))
			equal(t, string(must(os.ReadFile(path))), kept+block)
		}
	}
}

func TestAScriptThatIsCutOffAnywhereRunsNothing(t *testing.T) {
	testenv.Slow(t)
	if testing.Short() {
		t.Skip("it runs a shell for each byte")
	}
	t.Parallel()
	const whole = "first ran\nlast ran\n"
	text := script("echo first ran\n", "echo last ran\n")
	closed := strings.LastIndex(text, "}") + 1 // from here on, nothing of its work is missing
	for cut := range len(text) {
		if out, _ := dash(text[:cut]); strings.Contains(out, " ran") && (cut < closed || out != whole) {
			t.Fatalf("cut after %d bytes, it printed %q", cut, out)
		}
	}
	equal(t, must(dash(text)), whole)
}

func TestABoxWithoutSudoIsWarnedOf(t *testing.T) {
	// The rest of the script would change this host.
	check, _, found := strings.Cut(newPart("box").text(), "if ! id vagrant")
	if !found {
		t.Fatal("the script's checks cannot be run alone")
	}
	dir := t.TempDir()
	warns := func() bool { return strings.Contains(must(dash(script("PATH='"+dir+"'\n", check))), "no sudo") }
	equal(t, warns(), true)
	must(0, os.WriteFile(filepath.Join(dir, "sudo"), nil, 0o700))
	equal(t, warns(), false)
}
