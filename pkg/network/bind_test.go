package network

import (
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"mctl/pkg/model"
)

func thisProcess(t *testing.T) string {
	t.Helper()
	stat, err := statOf(os.Getpid())
	check(t, err)
	return fmt.Sprintf("%s (pid %d)", stat.Comm, stat.PID)
}

func TestATakenPortsHolderIsNamed(t *testing.T) {
	t.Parallel()
	tcp, udp := freePort(t, model.TCP, 80), freePort(t, model.UDP, 53)
	serveTCP(t, tcp.Host, answerAtEOF)
	serveUDP(t, udp.Host)
	wantError(t, CheckFree(tcp), tcp.Host.String()+"/tcp is taken by "+thisProcess(t))
	wantError(t, CheckFree(udp), udp.Host.String()+"/udp is taken by "+thisProcess(t))

	dir := runtimeDir(t)
	free := freePort(t, model.TCP, 81)
	err := EnsureForwarder(t.Context(), dir, testName, "machine web of the lab in /labs/shop", []model.Port{free, tcp}, ownAddress(), nil)
	wantError(t, err, CheckFree(tcp).Error())
	check(t, CheckFree(free))
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("the failed helper left %v", left)
	}
}

func TestAHiddenHolderIsNamedByItsUser(t *testing.T) {
	if got := processOf(0); got != "a process of the user root (uid 0)" {
		t.Errorf("got %q", got)
	}
}

func TestOnlyAnOverlappingSocketIsBlamed(t *testing.T) {
	for _, c := range []struct {
		held, wanted string
		want         bool
	}{
		{"127.0.0.1", "127.0.0.1", true}, {"0.0.0.0", "127.0.0.1", true}, {"127.0.0.1", "0.0.0.0", true},
		{"::", "127.0.0.1", true}, {"127.0.0.2", "127.0.0.1", false}, {"0.0.0.0", "::1", false}, {"::1", "0.0.0.0", false},
	} {
		if overlaps(netip.MustParseAddr(c.held), netip.MustParseAddr(c.wanted)) != c.want {
			t.Errorf("not so: %+v", c)
		}
	}
}

func TestAnAddressThatTheHostLacksIsNamed(t *testing.T) {
	t.Parallel()
	port := model.Port{Host: netip.MustParseAddrPort("203.0.113.77:8080"), Guest: 80, Protocol: model.TCP}
	const want = "does not have the address 203.0.113.77"
	wantError(t, CheckFree(port), want)
	wantError(t, EnsureForwarder(t.Context(), runtimeDir(t), testName, "machine web of the lab in /labs/shop", []model.Port{port}, ownAddress(), nil), want)
}

// Root, and anybody in most containers, may bind any port, so the kernel's
// refusal is supplied.
func TestAPrivilegedPortIsNamed(t *testing.T) {
	port := model.Port{Host: netip.MustParseAddrPort("127.0.0.1:80"), Protocol: model.TCP}
	wantError(t, explainBind(port, os.NewSyscallError("bind", syscall.EACCES)), "127.0.0.1:80/tcp is privileged", "ip_unprivileged_port_start=80")
}
