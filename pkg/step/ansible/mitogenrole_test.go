package ansible

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"mctl/pkg/machinefile"
	"mctl/pkg/ssh/sshtest"
)

// The test uses the ansible-playbook on PATH, so it can try any pair of Mitogen and ansible-core.
func TestMitogenRunsARoleWithFactsTemplatesHandlersBecomeAndLoops(t *testing.T) {
	t.Parallel()
	server := sshtest.New(t)
	server.Program("sudo", `while [ "$1" != -- ]; do shift; done; shift; SUDO_USER=tester exec "$@"`)
	server.Program("systemctl", `case $1 in
show) printf 'LoadState=loaded\nActiveState=active\n' ;;
restart) echo "$SUDO_USER restarts $2" >>"$HOME/restarts" ;;
esac`)
	facts := filepath.Join(server.Home, "facts.d")
	writeFile(filepath.Join(facts, "webapp.fact"), `{"service_manager": "systemd", "greeting": "grüße {{ 6 * 7 }}"}`)

	l := newLab(t, "lab", "web")
	l.endpoint = server.Endpoint
	r := l.run(`[{hosts: all, gather_facts: true, gather_subset: min, fact_path: "` + facts + `", become_user: nobody, roles: [webapp]}]`)
	r.Accelerate = machinefile.Mitogen
	r.Environ = append(r.Environ, "ANSIBLE_ROLES_PATH="+must(filepath.Abs("../../../testdata/roles")))
	if err := r.CheckMitogen(t.Context()); err != nil {
		t.Fatal(err)
	}
	l.play(r)
	l.play(r)

	if !regexp.MustCompile(`web +: ok=\d+ +changed=0 `).MatchString(l.output.String()) {
		t.Errorf("the second run changed something:\n%s", l.output)
	}
	for path, want := range map[string]string{
		server.Home + "/restarts":                 "tester restarts mctl-test-webapp\n",
		server.Home + "/webapp/enabled/shop.conf": "shop listens on 192.0.2.1:8080 under Linux\n",
		server.Home + "/webapp/enabled/blog.conf": "blog listens on 192.0.2.1:8081 under Linux\n",
		// What a guest says is never taken for a template.
		server.Home + "/webapp/greeting": "grüße {{ 6 * 7 }} from Linux",
		l.path("plays/webapp.ini"):       "[webapp]\ninstaller = tester\n",
	} {
		if got, err := os.ReadFile(path); string(got) != want {
			t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
		}
	}
}
