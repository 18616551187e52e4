package model

import (
	"fmt"
	"net/netip"
	"testing"
)

func equal(t *testing.T, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestASizeIsRoundedIntoItsLargestUnitUnlessItMustBeExact(t *testing.T) {
	for size, want := range map[Size]string{
		0: "0 B, 0 B", 1023: "1023 B, 1023 bytes", 384 * MiB: "384 MiB, 384 MiB", 1025 * MiB: "1 GiB, 1025 MiB",
		GiB - 1: "1 GiB, 1073741823 bytes", 1536 * MiB: "1.5 GiB, 1536 MiB", -2 * GiB: "-2 GiB, -2 GiB", 2048 * TiB: "2048 TiB, 2048 TiB",
	} {
		equal(t, size.String()+", "+size.Exact(), want)
	}
}

func TestAPortIsSpelledAsInAMachinefile(t *testing.T) {
	fixed := Port{Host: netip.MustParseAddrPort("127.0.0.1:8080"), Guest: 80, Protocol: TCP}
	picked := Port{Host: netip.MustParseAddrPort("127.0.0.1:40000"), Guest: 53, Protocol: UDP, Auto: true}
	equal(t, []any{fixed.Name(), fixed.Declared()}, "[80 127.0.0.1:8080:80/tcp]")
	equal(t, []any{picked.Name(), picked, picked.Declared()}, "[53_udp 127.0.0.1:40000:53/udp 127.0.0.1::53/udp]")
}

func TestASubnetBeginsWithItsGatewayAndEndsWithItsBroadcast(t *testing.T) {
	for text, want := range map[string]string{"10.0.0.0/8": "[10.0.0.1 10.255.255.255]", "10.1.0.12/30": "[10.1.0.13 10.1.0.15]"} {
		subnet := netip.MustParsePrefix(text)
		equal(t, []netip.Addr{Gateway(subnet), Broadcast(subnet)}, want)
	}
}

func TestASuspendedMachineIsNeitherActiveNorCold(t *testing.T) {
	for state, want := range map[State]string{Running: "[true false]", Paused: "[true false]", Suspended: "[false false]", Stopped: "[false true]", NotCreated: "[false true]"} {
		equal(t, []bool{state.Active(), state.Cold()}, want)
	}
}
