//go:build realvm

package vm

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"strings"
	"testing"
)

const readmePlaybook = `
- hosts: all
  become: true
  tasks:
    - copy: {dest: /srv/index.html, content: "{{ inventory_hostname }} on Debian {{ ansible_facts.distribution_major_version }}"}
- hosts: web
  become: true
  gather_facts: false
  tasks:
    - command: systemd-run python3 -m http.server --directory /srv 80
    - wait_for: {host: db, port: 22, timeout: 60}
`

// serveCatalog serves the twin of Debian's image where MCTL_IMAGE_MIRROR expects it.
func serveCatalog(t *testing.T) (url string) {
	t.Helper()
	const folder, file = "/cloud.debian.org/images/cloud/trixie/latest/", "debian-13-genericcloud-amd64.qcow2"
	sum := strings.Fields(sh(t, "sha512sum", image("genericcloud.qcow2")))[0]
	mux := http.NewServeMux()
	mux.HandleFunc(path.Join(folder, file), func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, image("genericcloud.qcow2")) })
	mux.HandleFunc(path.Join(folder, "SHA512SUMS"), func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, sum+"  "+file+"\n") })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

// Its four stock guests keep every core busy, so it runs beside no other test. The test of the families starts that image warm.
func TestAnOrdinaryUserRunsTheREADMEsLab(t *testing.T) {
	needSoak(t)
	needDebian13(t)
	machinefile := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(readFile(t, "../../../../README.md"))[1]
	mirror := serveCatalog(t)
	for _, b := range anyOf(unprivileged, member) {
		t.Run(b.name, func(t *testing.T) {
			l := newLab(t, b, machinefile)
			l.env = []string{"MCTL_IMAGE_MIRROR=" + mirror}
			l.edit("defaults:\n", "defaults:\n  boot_timeout: 20m\n") // on an emulated CPU, this image needs most of the default
			l.write("site.yml", readmePlaybook)
			output := l.says(0, words("up"), "4 machines ready and provisioned")
			t.Log(output[strings.LastIndex(output, "4 machines ready"):])
			lacks(t, output, "warning", "WARNING")
			eventually(t, "web2 serves its page on the second port", func() bool {
				response, err := http.Get("http://127.0.0.1:8081/")
				if err != nil {
					return false
				}
				defer response.Body.Close()
				page, _ := io.ReadAll(response.Body)
				return string(page) == "web2 on Debian 13"
			})
			contains(t, l.ssh("web2", "df -h --output=size /"), "20G")
		})
	}
}
