//go:build realincus

package incus

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"al.essio.dev/pkg/shellescape"
)

func TestIPv6CrossesTheMembersAndAnMTUHasToFitTheTunnel(t *testing.T) {
	soakOnly(t)
	l := newLab(t, containers+`  networks: [lan]
networks: {lan: {cidr6: "fd00:1::/64", mtu: 9000}}
machines: {a: {host: m1}, b: {host: m2}}
`)
	contains(t, l.fails(1, "up"), "needs an MTU of 9050")
	l.edit("mtu: 9000", "mtu: 1440")
	l.ok("up")
	contains(t, l.in("a", "sudo ping -6 -c 1 -W 20 -M do -s 1392 b && ssh-keyscan -6 -t ed25519 b"), "(fd00:1::12)", "b ssh-ed25519")
}

func TestGuestsOnOtherHostsGetTheProxysOwnAddressAndNoHostPorts(t *testing.T) {
	soakOnly(t)
	l := newLab(t, containers+"machines: {a: }\nhost_ports: [5432]\n")
	contains(t, l.fails(2, "up"), "the incus backend has no host_ports for a")
	l.edit("host_ports: [5432]", "proxy: http://proxy.test:3128")
	l.ok("up")
	equal(t, "root's proxy", l.in("a", "sudo printenv https_proxy"), "http://proxy.test:3128")
}

func TestGuestsOnTheClientsOwnHostReachItsPortsAndItsProxy(t *testing.T) {
	soakOnly(t)
	const onMember = "--net=/run/netns/m1"
	wrapper, plain := t.TempDir()+"/mctl", binary
	if err := os.WriteFile(wrapper, []byte("#!/bin/sh\nexec nsenter "+onMember+" "+shellescape.Quote(binary)+` "$@"`), 0o755); err != nil {
		t.Fatal(err)
	}
	binary = wrapper
	t.Cleanup(func() { binary = plain })
	// It answers with the target of each request, and so also passes for a proxy.
	server := exec.Command("nsenter", onMember, "python3", "-c", `
from wsgiref.simple_server import make_server
make_server("127.0.0.1", 8000, lambda request, start: start("200 OK", []) and [request["PATH_INFO"].encode()]).serve_forever()`)
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	incus(t, "image", "import", "--quiet", checkout+"/build/images/cloud-container.tar", "--alias", "cloud")
	t.Cleanup(func() { incus(t, "image", "delete", "cloud") })
	const fetch = `python3 -c 'import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())' `
	l := newLab(t, strings.Replace(containers, "{remote: rig}", "{}", 1)+`
host_ports: [8000]
machines:
  a:
    host: m1
    image: incus:cloud
    cloud_init:
      runcmd: ["`+fetch+`http://mirror.test/ >>/seen"]
`)
	l.env = append(l.env, "INCUS_SOCKET="+os.Getenv("INCUS_SOCKET"), "http_proxy=http://me:secret@127.0.0.1:8000")
	l.ok("up")
	equal(t, "the host's port", l.in("a", fetch+"http://host.mctl.internal:8000/direct"), "/direct")
	equal(t, "what cloud-init has fetched", l.in("a", "cat /seen"), "http://mirror.test/")

	// Another list of exceptions must not make cloud-init begin again.
	instanceID := func() string {
		return incus(t, "config", "get", l.status()["a"].EngineName, "volatile.cloud-init.instance-id")
	}
	before := instanceID()
	l.env = append(l.env, "no_proxy=other.test")
	l.ok("reload")
	equal(t, "cloud-init's instance id", instanceID(), before)
	contains(t, l.in("a", "sudo systemctl show-environment"), ",other.test,")
}
