package hypervisor

import (
	"net/netip"
	"testing"

	"mctl/pkg/model"
)

func TestRoutesAreReadFromTheKernelsTable(t *testing.T) {
	equal(t, parseRoutes(`Iface	Destination	Gateway 	Flags	RefCnt	Use	Metric	Mask		MTU	Window	IRTT
eth0	00000000	0101A8C0	0003	0	0	100	00000000	0	0	0
eth0	0001A8C0	00000000	0001	0	0	100	00FFFFFF	0	0	0
tun0	000010AC	0100080A	0003	0	0	0	0000F0FF	0	0	0

`), []Route{
		{netip.MustParsePrefix("0.0.0.0/0"), "eth0", false},
		{netip.MustParsePrefix("192.168.1.0/24"), "eth0", true},
		{netip.MustParsePrefix("172.16.0.0/12"), "tun0", false},
	})
}

func TestForwardsAreReadFromQEMUsTable(t *testing.T) {
	equal(t, parseUserNet("Hub -1 (hostnet0):\r\n"+
		"  Protocol[State]    FD  Source Address  Port   Dest. Address  Port RecvQ SendQ\r\n"+
		"  TCP[HOST_FORWARD]  14       127.0.0.1 40022       10.0.2.15    22     0     0\r\n"+
		"  TCP[SYN_SENT]      16       127.0.0.1  8080       10.0.2.15    80     0     0\r\n"+
		"  TCP[ESTABLISHED]   17       127.0.0.1 40022       10.0.2.15    22     0     0\r\n"+
		"  UDP[HOST_FORWARD]  15               *  5353       10.0.2.15    53     0     0\r\n"+
		"  UDP[236 sec]       18       10.0.2.15 41234        10.0.2.3    53     0     0\r\n"), UserNet{
		Forwards: []model.Port{
			{Host: netip.MustParseAddrPort("127.0.0.1:40022"), Guest: 22, Protocol: model.TCP},
			{Host: netip.MustParseAddrPort("0.0.0.0:5353"), Guest: 53, Protocol: model.UDP},
		},
		Answered: []uint16{22},
		Pending:  1,
	})
}
