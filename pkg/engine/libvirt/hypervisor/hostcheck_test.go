package hypervisor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket"

	"mctl/pkg/remedy"
)

func TestTheFirewallBackendIsTheSettingOrElseTheDistributionsDefault(t *testing.T) {
	fedora, ubuntu := remedy.Host{OSRelease: "ID=fedora"}, remedy.Host{OSRelease: "ID=ubuntu"}
	for _, c := range []struct {
		settings string
		libvirt  uint64
		host     remedy.Host
		want     bool
	}{
		{"", 10_004_000, fedora, true},
		{"", 10_003_000, fedora, false},
		{`#firewall_backend = "nftables"`, 11_003_000, ubuntu, false},
		{`firewall_backend="nftables"`, 11_003_000, ubuntu, true},
		{"firewall_backend = \"nftables\"\nfirewall_backend = 'iptables'", 11_003_000, fedora, false},
	} {
		if usesNftables(c.settings, c.libvirt, c.host) != c.want {
			t.Errorf("%+v", c)
		}
	}
}

func TestAUserHasOneRootlessDaemonWithOrWithoutARuntimeFolder(t *testing.T) {
	home, login := t.TempDir(), t.TempDir()
	if hasSockets(fmt.Sprint("/run/user/", os.Geteuid())) {
		t.Skip("this user has a session daemon of their own")
	}
	env := map[string]string{"HOME": home, "XDG_RUNTIME_DIR": login}
	known := Session{Config: home, Data: home, Cache: home + "/.cache"}
	must(0, os.MkdirAll(known.Cache+"/libvirt", 0o700))
	runtime := func() string {
		return must(locateSession(known, func(name string) string { return env[name] })).Runtime
	}
	equal(t, runtime(), login)
	must(0, os.WriteFile(known.Cache+"/libvirt/libvirt-sock", nil, 0o600))
	equal(t, runtime(), known.Cache)
}

// offerPolkit answers a client's first call as a daemon with polkit does, and returns the
// procedure of its second, or zero if it makes none.
func offerPolkit(conn net.Conn) uint32 {
	defer conn.Close()
	var call struct {
		Length uint32
		socket.Header
	}
	_ = binary.Read(conn, binary.BigEndian, &call)
	call.Length, call.Type = call.Length+8, socket.Reply
	_ = binary.Write(conn, binary.BigEndian, call)
	_ = binary.Write(conn, binary.BigEndian, []uint32{1, 2}) // one way to log in: polkit
	if err := binary.Read(conn, binary.BigEndian, &call); errors.Is(err, io.EOF) {
		return 0
	}
	return call.Procedure
}

func TestPolkitIsAskedForAccessOnlyIfThatRaisesNoDialog(t *testing.T) {
	bin := t.TempDir()
	t.Setenv("PATH", bin)
	for status, want := range map[string]uint32{"0": authPolkit, "2": 0, "127": authPolkit} {
		must(0, os.WriteFile(filepath.Join(bin, "pkcheck"), []byte("#!/bin/sh\nexit "+status), 0o700))
		client, daemon := net.Pipe()
		second := make(chan uint32, 1)
		go func() { second <- offerPolkit(daemon) }()
		r := newRPC(libvirt.QEMUSystem, withoutPasswordDialog(func(context.Context) (net.Conn, error) { return client, nil }))
		err := r.try(t.Context(), queryLimit, nil)
		equal(t, []any{<-second, denied(err)}, []any{want, want == 0})
	}
	equal(t, denied(libvirt.Error{Code: uint32(libvirt.ErrAuthCancelled)}), true)
}
