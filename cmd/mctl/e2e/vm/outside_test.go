//go:build realvm

package vm

import (
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"
)

// pythonGets prints, for each URL, the start of what Python gets there or why it gets nothing.
func pythonGets(urls ...string) string {
	return `python3 -IS - '` + strings.Join(urls, "' '") + `' <<'END'
import sys, urllib.request
for url in sys.argv[1:]:
    try:
        print(urllib.request.urlopen(url, timeout=30).read(14).decode())
    except OSError as error:
        print(error)
END`
}

// greetings prints how sshd greets at each host, over IPv6.
func greetings(hosts ...string) string {
	return "for host in " + strings.Join(hosts, " ") + "; do ssh-keyscan -6 -T 20 -t ed25519 $host 2>/dev/null | cut -d' ' -f1,2; done"
}

const jumboPings = "ping -4 -c1 -W20 -M do -s 8972 b && ping -6 -c1 -W20 -M do -s 8952 b"

func TestALabWorksBehindACompanysProxyAndHasIPv6AndJumboFrames(t *testing.T) {
	eachBackend(t, []backend{unprivileged}, []backend{system, remote}, func(t *testing.T, b backend) {
		c, intranet := newCompany(t), newIntranetMirror(t)
		listed, unlisted, lan := hostService(t, "listed"), hostService(t, "unlisted"), freeSubnet()
		l := newLab(t, b, lean+fmt.Sprintf(`  networks: [lan]
host_ports: [%d]
ca_certificates: [ca.pem]
networks:
  lan: {cidr: %s.0/24, cidr6: "fd00:1::/64", mtu: 9000}
machines: {a: , b: }
provision:
  - hosts: a
    shell:
      inline: printf %%s "$SOURCES" >/etc/apt/sources.list && apt-get -q update && apt-get -qy --download-only install plain secure
      env: {SOURCES: %s}
`, listed, lan, sources(c.plain, c.secure)))
		c.employ(l)
		lacks(t, l.says(0, words("up --debug"), "Download complete"), companyPassword)
		contains(t, readFile(t, c.log), "GET "+c.plain+"it.deb", "CONNECT mirror.test")

		l.part("the host and the lab", func(t *testing.T, l *lab) {
			// The last two are closed ports, at a neighbour and at a floating address.
			l.ssh("b", "sudo ip address add "+lan+".200/24 dev eth1")
			answers := l.ssh("a", "no_proxy=${no_proxy#localhost,} NO_PROXY= "+pythonGets(fmt.Sprintf("http://host.mctl.internal:%d", listed),
				fmt.Sprintf("http://host.mctl.internal:%d", unlisted), fmt.Sprintf("http://localhost:%d", unlisted), "http://b:81", "http://[fd00:1::12]:81", "http://"+lan+".200:81"))
			const refused = "<urlopen error [Errno 111] Connection refused>"
			equal(t, "the answers", answers, strings.Join([]string{"listed", refused, "HTTP Error 403: Forbidden", refused, refused, refused}, "\n"))
			lacks(t, readFile(t, c.log), ":81", "localhost:", "host.mctl.internal")
		})
		l.part("a domain in NO_PROXY, from a program without that variable", func(t *testing.T, l *lab) {
			equal(t, "the answer", l.ssh("a", "no_proxy= NO_PROXY= "+pythonGets(intranet.plain+"Packages")), "Package: inner")
		})
		l.part("the password", func(t *testing.T, l *lab) {
			guest := l.ssh("a", "sudo env; sudo grep -rh -e proxy -e "+companyPassword[:7]+" /etc/environment /etc/apt /etc/profile.d /etc/ssh")
			contains(t, guest, "HTTPS_PROXY=http://", ",.intranet.test,")
			stored, _ := exec.Command("grep", "-rh", companyPassword, l.path(".mctl")).Output()
			lacks(t, guest+string(stored)+sh(t, "ps", "axww"), companyPassword)
		})
		l.part("IPv6 and the MTU", func(t *testing.T, l *lab) {
			contains(t, l.ssh("a", jumboPings+" && "+greetings("b")), "(fd00:1::12)", "b ssh-ed25519")
			contains(t, l.run("inventory"), "mctl_ip6", "fd00:1::11")
		})
		if !soaking() {
			return
		}
		l.part("a step on the host prints the proxy", func(t *testing.T, l *lab) {
			l.write("machinefile.local.yaml", "verify: {local: 'echo $HTTPS_PROXY; false'}\n")
			l.says(4, words("verify"))
			l.run("collect", "evidence")
			contains(t, sh(t, "grep", "-rh", "http://me:", l.path("evidence")), "http://me:***@")
		})
		l.part("a partition", func(_ *testing.T, l *lab) {
			l.run("fault", "partition", "a", "b")
			l.ssh("a", "! ping -4 -c1 -W2 b && ! ping -6 -c1 -W2 b")
			l.run("fault", "clear")
		})
		l.part("a reboot", func(t *testing.T, l *lab) {
			l.reboot("a")
			equal(t, "after a reboot", l.ssh("a", "{ "+jumboPings+"; } >/dev/null && "+pythonGets(c.plain+"Packages")), "Package: plain")
		})
		l.part("the network loses its MTU", func(t *testing.T, l *lab) {
			l.edit(", mtu: 9000", "")
			l.run("halt")
			l.run("up", "a")
			equal(t, "the MTU", l.ssh("a", "cat /sys/class/net/eth1/mtu"), l.ssh("a", "cat /sys/class/net/eth0/mtu"))
		})
		l.part("the host leaves the company", func(t *testing.T, l *lab) {
			l.env = nil
			l.edit("ca_certificates: [ca.pem]", "")
			l.run("up", "a")
			lacks(t, strings.ToLower(l.ssh("a", "sudo env; apt-config dump; cat /etc/environment /etc/ssl/certs/ca-certificates.crt")), "_proxy", "13128", strings.ToLower(c.ca[:90]))
		})
	})
}

func TestCloudInitAndAnsibleGetOutThroughTheProxy(t *testing.T) {
	eachBackend(t, nil, anyOf(system, unprivileged), func(t *testing.T, b backend) {
		c, intranet := newCompany(t), newIntranetMirror(t)
		l := newLab(t, b, fmt.Sprintf(`
ca_certificates: [ca.pem]
networks: {lan: {cidr6: auto, mtu: 9000}}
defaults: {networks: [lan], boot_timeout: 20m}
machines:
  a:
    image: ${env:CLOUD}
    memory: 512MiB
    cloud_init:
      apt: {preserve_sources_list: true}
      write_files: [{path: /etc/apt/sources.list, content: %s}]
      packages: [secure, inner, guarded]
      runcmd: ['echo "$https_proxy" >/run/seen']
  b: {image: "${env:LEAN}", memory: 256MiB, start: warm}
provision:
  - ansible: {playbook: site.yml}
`, sources(c.secure, intranet.plain, intranet.secure)))
		l.write("site.yml", fmt.Sprintf(`
- hosts: a
  gather_facts: false
  tasks:
    - {get_url: {url: "%sPackages", dest: /run/fetched}, become: true}
    - raw: ping -6 -c1 -W20 {{ hostvars.b.mctl_networks6.lan }}
`, c.secure))
		c.employ(l)
		l.write("ca.pem", c.ca+intranet.ca)
		lacks(t, l.says(0, words("up"), "b: cloning"), "warning", "cold")
		contains(t, l.ssh("a", "dpkg -s secure inner guarded && cat /run/seen /run/fetched && "+jumboPings), "install ok installed", ":13128\nPackage: secure")
	})
}

func TestAptCacherNGServesALabAsInTheManualAndIsNoPartOfTheCachesKey(t *testing.T) {
	needSoak(t)
	if onDebian13() {
		t.Skip("runs on the first host, for which hack/setup has fetched it")
	}
	t.Parallel()
	mirror, dir := newIntranetMirror(t), t.TempDir()
	writeFile(t, dir+"/acng.conf", fmt.Sprintf("CacheDir: %s\nLogDir: %[1]s\nBindAddress: 127.0.0.1\nPassThroughPattern: .*:443$\n", dir))
	startServer(t, "apt-cacher-ng", exec.Command("apt-cacher-ng", "-c", dir, "ForeGround=1"), 3142)
	const download = "apt-get -q update && apt-get -qy --download-only install inner guarded && apt-get clean"
	l := newLab(t, unprivileged, lean+fmt.Sprintf(`
ca_certificates: [ca.pem]
machines: {dev: }
provision:
  - cache: true
    shell: {inline: 'printf %%s "$SOURCES" >/etc/apt/sources.list && %s', env: {SOURCES: %s}}
`, download, sources(mirror.plain, mirror.secure)))
	l.write("ca.pem", mirror.ca)
	l.write("machinefile.local.yaml", "proxy: http://127.0.0.1:3142\n")
	l.says(0, words("up"), "saved checkpoint", "every .dev site without the proxy")
	contains(t, l.ssh("dev", "sudo sh -c '"+download+"'"), "Download complete")
	equal(t, "downloads from the mirror", mirror.downloads.Load(), 1)

	l.run("destroy", "-f")
	l.write("machinefile.local.yaml", "proxy: none\n")
	lacks(t, l.says(0, words("up"), "cache hit"), ".dev site")
	lacks(t, l.ssh("dev", "sudo env; apt-config dump"), "13128")
}

// It takes the relay's port on every address, so it runs alone.
func TestStatusTellsOfAMissingRelayUnlessTheLabDoesWithoutIt(t *testing.T) {
	needSoak(t)
	taken, err := net.Listen("tcp4", ":13128")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	l := newLab(t, system, lean+"machines: {a: }")
	l.env = append(l.env, "HTTP_PROXY=http://"+loopback(freePort()))
	l.says(0, words("up"), "the guests get no proxy")
	lacks(t, l.says(0, words("status")), "relay")

	taken.Close()
	lacks(t, l.says(0, words("up")), "no proxy")
	contains(t, l.ssh("a", "env"), ":13128")
	sh(t, "kill", "-KILL", sh(t, "pgrep", "-f", "mctl _relay "+l.id()+"-host"))
	eventually(t, "status tells of it", func() bool { return strings.Contains(l.says(0, words("status")), "their relay does not run") })
}

func TestImportCarriesIPv6AndTheMTUOverAndNotesTheHostsOldAddress(t *testing.T) {
	t.Parallel()
	l := newProject(t, unprivileged, `
Vagrant.configure("2") do |config|
  config.vm.box = ENV.fetch("LEAN")
  config.vm.network "private_network", ip: "10.79.9.5", libvirt__mtu: 9000, libvirt__ipv6_address: "fd00:9::1", libvirt__ipv6_prefix: 64
  config.vm.network "private_network", ip: "fd00:8::5"
  config.vm.provision "shell", path: "setup.sh"
end`)
	l.write("setup.sh", "psql -h 10.0.2.2\n")
	l.says(0, words("import"), "10.0.2.2", "host_ports")
	contains(t, l.read("machinefile.yaml"), "mtu: 9000", "fd00:9::/64", "fd00:8::5", "host.mctl.internal")
	l.run("validate")
}
