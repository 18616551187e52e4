package network

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/net/dns/dnsmessage"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"mctl/pkg/fault"
	"mctl/pkg/model"
)

func gatewayMAC() mac { return mac{2, 0, 10, 9, 0, 1} }

func same(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.200q, want %.200q", what, got, want)
	}
}

func roundTrip(t *testing.T, conn net.Conn, message string) string {
	t.Helper()
	_, err := io.WriteString(conn, message)
	check(t, err)
	buf := make([]byte, maxDatagram)
	n, err := conn.Read(buf)
	check(t, err)
	return string(buf[:n])
}

func randomText(size int) string {
	text := make([]byte, size)
	_, _ = rand.Read(text)
	return string(text)
}

func echoRequest(from, to netip.Addr) []byte {
	message := append(make(header.ICMPv4, header.ICMPv4MinimumSize), "there?"...)
	message.SetType(header.ICMPv4Echo)
	message.SetIdent(77)
	message.SetChecksum(^checksum.Checksum(message, 0))
	return ipPacket(from, to, header.ICMPv4ProtocolNumber, message)
}

func TestTCPGetsOutAndEndsAsTheFarSideDoes(t *testing.T) {
	l := newTestLab(t)
	g := l.boot("db", 11)
	l.serveTCP("192.0.2.1:80", answerAtEOF)
	g.wantEcho("192.0.2.1:80", randomText(8<<20))

	_, err := g.dial("192.0.2.1:81")
	wantError(t, err, "refused")

	l.serveTCP("192.0.2.1:82", func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		tcpStream{conn.(*net.TCPConn)}.abort()
	})
	conn, err := g.dial("192.0.2.1:82")
	check(t, err)
	_, _ = io.WriteString(conn, "x")
	_, err = io.ReadAll(conn)
	wantError(t, err, "reset")
}

func TestUDPAndPingGetOut(t *testing.T) {
	l := newTestLab(t)
	g := l.boot("db", 11)
	l.route("ping 192.0.2.1", &net.IPAddr{IP: net.IPv4(192, 0, 2, 1)})
	for _, target := range []string{"192.0.2.1", "10.9.0.1"} {
		g.sendIP(gatewayMAC(), echoRequest(g.ip, addr("192.0.2.2"))) // which nobody answers
		g.sendIP(gatewayMAC(), echoRequest(g.ip, addr(target)))
		packet := g.hears(header.ICMPv4ProtocolNumber)
		reply := header.ICMPv4(packet.Payload())
		same(t, "the reply", fmt.Sprintf("%s %d %d %s %x", packet.SourceAddress(), reply.Type(), reply.Ident(), reply.Payload(), checksum.Checksum(reply, 0)), target+" 0 77 there? ffff")
	}

	server := l.serveUDP("192.0.2.1:7", slices.Clone)
	conn := g.dialUDP("192.0.2.1:7")
	for _, message := range []string{"small", randomText(50_000)} {
		same(t, "the echo", roundTrip(t, conn, message), message)
	}
	server.Close()
	eventually(t, "the guest hears that the port is closed", func() bool {
		_, err := conn.Write([]byte("anybody?"))
		return err != nil && strings.Contains(err.Error(), "refused")
	})

	l.serveUDP("192.0.2.1:9", slices.Clone)
	for range 2 * maxFlows {
		same(t, "the echo in a further flow", roundTrip(t, g.dialUDP("192.0.2.1:9"), "hello"), "hello")
	}
}

func TestAGuestGetsNeitherToTheHostItselfNorBackIntoTheLab(t *testing.T) {
	l := newTestLab(t)
	g := l.boot("db", 11)
	try := func(from netip.Addr, target string) {
		to := netip.AddrPortFrom(addr(target), 80)
		syn := make(header.TCP, header.TCPMinimumSize)
		syn.Encode(&header.TCPFields{SrcPort: 999, DstPort: to.Port(), DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn})
		syn.SetChecksum(^syn.CalculateChecksum(header.PseudoHeaderChecksum(header.TCPProtocolNumber, stackAddress(from), stackAddress(to.Addr()), header.TCPMinimumSize)))
		g.sendIP(gatewayMAC(), ipPacket(from, to.Addr(), header.TCPProtocolNumber, syn))
		g.sendIP(gatewayMAC(), udpPacket(netip.AddrPortFrom(from, 999), to, nil))
		g.sendIP(gatewayMAC(), echoRequest(from, to.Addr()))
	}
	for _, target := range []string{"127.0.0.1", "127.9.9.9", "0.0.0.0", "0.1.2.3", "224.0.0.1", "255.255.255.255", "169.254.9.9", "10.9.0.1", "10.9.0.12", "10.8.0.11"} {
		try(g.ip, target)
	}
	try(addr("10.8.0.11"), "192.0.2.2") // from another network's address
	try(g.ip, "192.0.2.1")
	eventually(t, "the last has been tried", func() bool { return len(l.tried()) >= 3 })

	l.settings.WayOut = false
	l.apply()
	try(g.ip, "192.0.2.3")
	_, err := g.dial("192.0.2.3:81")
	wantError(t, err, "refused")
	same(t, "what the gateway has tried", strings.Join(slices.Sorted(slices.Values(l.tried())), ", "), "ping 192.0.2.1, tcp 192.0.2.1:80, udp 192.0.2.1:80")
}

func TestTheGatewaysOwnAddressLeadsToWhatTheHostRelayOffers(t *testing.T) {
	l := newTestLab(t)
	g := l.boot("db", 11)
	_, err := g.dial("10.9.0.1:5432")
	wantError(t, err, "refused")
	relay, err := net.Listen("unix", l.settings.HostSocket)
	check(t, err)
	serve(t, relay, func(conn net.Conn) {
		var port uint16
		if binary.Read(conn, binary.BigEndian, &port) == nil && port == 5432 {
			_, _ = conn.Write([]byte{0})
			answerAtEOF(conn)
		}
	})
	g.wantEcho("10.9.0.1:5432", "hello")
	_, err = g.dial("10.9.0.1:5433")
	wantError(t, err, "refused")
}

func TestDHCPGivesMembersTheirAddressesAndStrangersOthers(t *testing.T) {
	l := newTestLab(t)
	member, stranger, another := l.boot("db", 11), l.boot("x", 98), l.boot("y", 99)
	send := func(g *testGuest, kind dhcpv4.MessageType, wanted string) {
		request, err := dhcpv4.New(dhcpv4.WithHwAddr(g.mac[:]), dhcpv4.WithMessageType(kind), dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(net.ParseIP(wanted))))
		check(t, err)
		g.sendIP(broadcast(), udpPacket(addrPort("0.0.0.0:68"), addrPort("255.255.255.255:67"), request.ToBytes()))
	}
	ask := func(g *testGuest, kind dhcpv4.MessageType, wanted string) string {
		send(g, kind, wanted)
		for {
			reply, err := dhcpv4.FromBytes(header.UDP(g.hears(header.UDPProtocolNumber).Payload()).Payload())
			check(t, err)
			if reply.OpCode == dhcpv4.OpcodeBootReply && bytes.Equal(reply.ClientHWAddr, g.mac[:]) {
				return fmt.Sprintf("%s %s %s %s %s", reply.MessageType(), reply.YourIPAddr, reply.Router(), reply.DNS(), reply.DomainName())
			}
		}
	}
	const rest = " [10.9.0.1] [10.9.0.1] shop.test"
	same(t, "a member's offer", ask(member, dhcpv4.MessageTypeDiscover, "10.9.0.50"), "OFFER 10.9.0.11"+rest)
	same(t, "its lease", ask(member, dhcpv4.MessageTypeRequest, "10.9.0.11"), "ACK 10.9.0.11"+rest)
	same(t, "a lease from elsewhere", ask(member, dhcpv4.MessageTypeRequest, "10.0.2.15"), "NAK 0.0.0.0 [] [] ")
	same(t, "a stranger's offer", ask(stranger, dhcpv4.MessageTypeDiscover, "10.9.0.12"), "OFFER 10.9.0.254"+rest)
	same(t, "another's", ask(another, dhcpv4.MessageTypeDiscover, "10.9.0.254"), "OFFER 10.9.0.253"+rest)
	same(t, "the stranger's lease", ask(stranger, dhcpv4.MessageTypeRequest, "10.9.0.254"), "ACK 10.9.0.254"+rest)

	l.settings.DHCP = false
	l.apply()
	send(member, dhcpv4.MessageTypeDiscover, "10.9.0.11")
	_, err := member.dial("10.9.0.1:1") // whose refusal follows any answer
	wantError(t, err, "refused")
	l.settings.DHCP, l.settings.WayOut = true, false
	l.apply()
	same(t, "a lease without a way out", ask(member, dhcpv4.MessageTypeRequest, "10.9.0.11"), "ACK 10.9.0.11 [] [10.9.0.1] shop.test")
}

// answerAs returns a DNS server that has one text for the name known.example.
func answerAs(text string) func([]byte) []byte {
	return func(query []byte) []byte {
		var m dnsmessage.Message
		_ = m.Unpack(query)
		m.Response, m.RCode = true, dnsmessage.RCodeNameError
		if name := m.Questions[0].Name; name.String() == "known.example." {
			m.RCode, m.Answers = 0, []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: name, Class: dnsmessage.ClassINET}, Body: &dnsmessage.TXTResource{TXT: []string{text}}}}
		}
		answer, _ := m.Pack()
		return answer
	}
}

func TestDNSKnowsTheMembersAndOtherwiseAsksAsTheHostDoes(t *testing.T) {
	l := newTestLab(t)
	g := l.boot("db", 11)
	conn, network := g.dialUDP("10.9.0.1:53"), "udp"
	ask := func(name string, kind dnsmessage.Type) string {
		m := dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}}}
		query, err := m.Pack()
		check(t, errors.Join(err, writeDNS(conn, network, query)))
		answer, err := readDNS(conn, network)
		check(t, errors.Join(err, m.Unpack(answer)))
		text := strings.TrimPrefix(m.RCode.String(), "RCode")
		for _, record := range m.Answers {
			text += fmt.Sprint(" ", record.Body)
		}
		return text
	}
	same(t, "with no server", ask("known.example.", dnsmessage.TypeTXT), "Refused")
	useServers := func(conf string) { check(t, os.WriteFile(filepath.Join(l.Dir, "resolv.conf"), []byte(conf), 0o600)) }
	useServers("# ours\nnameserver 192.0.2.9\nnameserver 127.0.0.53\n")
	l.serveUDP("127.0.0.53:53", answerAs("stub"))
	for _, c := range []struct {
		name string
		kind dnsmessage.Type
		want string
	}{
		{"DB.", dnsmessage.TypeA, "Success &{[10 9 0 11]}"},
		{"db.shop.test.", dnsmessage.TypeAAAA, "Success"},
		{"11.0.9.10.in-addr.arpa.", dnsmessage.TypePTR, "Success &{db.shop.test.}"},
		{"in-hosts.", dnsmessage.TypeA, "Success &{[192 0 2 77]}"},
		{"in-hosts.", dnsmessage.TypeAAAA, "Success"},
		{"unknown.example.", dnsmessage.TypeA, "NameError"},
		{"unknown.example.", dnsmessage.TypeAAAA, "NameError"},
		{"known.example.", dnsmessage.TypeTXT, "Success &{[stub]}"},
	} {
		same(t, fmt.Sprint(c.name, c.kind), ask(c.name, c.kind), c.want)
	}

	useServers("nameserver 192.0.2.53\n")
	l.serveUDP("192.0.2.53:53", answerAs("vpn"))
	same(t, "once a VPN is up", ask("known.example.", dnsmessage.TypeTXT), "Success &{[vpn]}")
	l.serveTCP("192.0.2.53:53", func(conn net.Conn) {
		if query, err := readDNS(conn, "tcp"); err == nil {
			_ = writeDNS(conn, "tcp", answerAs("long")(query))
		}
	})
	conn, err := g.dial("10.9.0.1:53")
	check(t, err)
	network = "tcp"
	same(t, "by TCP", ask("known.example.", dnsmessage.TypeTXT), "Success &{[long]}")

	asked := len(l.tried())
	same(t, "a name in the lab's own domain", ask("gone.shop.test.", dnsmessage.TypeA), "NameError")
	l.settings.WayOut = false
	l.apply()
	same(t, "without a way out", ask("known.example.", dnsmessage.TypeTXT), "Refused")
	same(t, "who was asked for those", fmt.Sprint(l.tried()[asked:]), "[]")
}

func TestTheSwitchHoldsAGuestsPortsForAsLongAsItsQEMURuns(t *testing.T) {
	l := newTestLab(t)
	g := l.boot("db", 11)
	g.serveTCP(80, answerAtEOF)
	g.serveUDP(7)
	wanted := []model.Port{freePort(t, model.TCP, 80), freePort(t, model.UDP, 7), {Host: netip.AddrPortFrom(ownAddress(), 0), Guest: 80, Protocol: model.TCP, Auto: true}}
	ports, err := l.Forward(t.Context(), g.nic, g.ip, wanted)
	check(t, err)
	same(t, "the echo by UDP", roundTrip(t, dialUDP(t, ports[1].Host), "hello"), "hello")

	open := dial(t, ports[2].Host)
	l.settings.Members = append(l.settings.Members, Member{MAC: "52:54:00:00:00:0d", IP: addr("10.9.0.13")})
	l.apply(Segment{Dir: filepath.Join(l.Dir, "added")})
	again, err := l.Forward(t.Context(), g.nic, g.ip, ports)
	check(t, err)
	if !slices.Equal(again, ports) || !echoes(open, randomText(1<<20)) {
		t.Errorf("a change to the lab has cost a connection, or has moved %v to %v", ports, again)
	}

	other := l.boot("web", 12)
	_, err = l.Forward(t.Context(), other.nic, other.ip, ports[:1])
	wantError(t, err, "is taken")
	check(t, l.Release(t.Context(), g.nic))
	eventually(t, "a released port is free", func() bool { return CheckFree(ports[0]) == nil })
	_, err = l.Forward(t.Context(), other.nic, other.ip, ports[:1])
	check(t, err)
	other.powerOff()
	eventually(t, "the port of a guest that has ended is free", func() bool { return CheckFree(ports[0]) == nil })
}

func TestADialTellsARefusalFromSilence(t *testing.T) {
	l := newTestLab(t)
	g := l.boot("db", 11)
	g.serveTCP(22, func(conn net.Conn) { _, _ = io.WriteString(conn, "SSH") })
	conn, err := l.Dial(t.Context(), g.nic, addrPort("10.9.0.11:22"), longEnough)
	check(t, err)
	defer conn.Close()
	greeting, err := io.ReadAll(conn)
	check(t, err)
	same(t, "the greeting", string(greeting), "SSH")
	_, refused := l.Dial(t.Context(), g.nic, addrPort("10.9.0.11:23"), longEnough)
	_, silent := l.Dial(t.Context(), g.nic, addrPort("10.9.0.12:22"), 10*time.Millisecond)
	l.stop()
	_, ended := l.Dial(t.Context(), g.nic, addrPort("10.9.0.11:22"), longEnough)
	if !errors.Is(refused, ErrRefused) || !errors.Is(silent, os.ErrDeadlineExceeded) || !errors.Is(ended, ErrSwitchEnded) {
		t.Errorf("got %v, %v and %v", refused, silent, ended)
	}
}

func TestAFaultCutsGuestsOffFromEachOtherAndNotFromTheGateway(t *testing.T) {
	l := newTestLab(t)
	db, web, old := l.boot("db", 11), l.boot("web", 12), plug(t, l.segment, 13)
	web.serveTCP(80, answerAtEOF)
	db.wantEcho("10.9.0.12:80", randomText(4<<20))
	old.hears(string((<-web.heard)[ethernetHeader:])) // the ARP request, on a datagram socket too

	check(t, SaveFaults(l.Dir, []fault.Fault{{Kind: fault.Isolate, Machines: []string{"db"}}}))
	l.apply()
	l.serveTCP("192.0.2.1:80", answerAtEOF)
	db.sendRaw(slices.Concat(old.mac[:], db.mac[:], []byte("..from db")))
	db.wantEcho("192.0.2.1:80", "hello")
	web.sendRaw(slices.Concat(old.mac[:], web.mac[:], []byte("..from web")))
	old.hears("from web")
}

func TestAFloatingAddressIsFollowed(t *testing.T) {
	l := newTestLab(t)
	floating := addr("10.9.0.100")
	for _, g := range []*testGuest{l.boot("db", 11), l.boot("web", 12)} {
		g.sendIP(gatewayMAC(), echoRequest(floating, addr("10.9.0.1")))
		same(t, "whom the reply is for", g.hears(header.ICMPv4ProtocolNumber).DestinationAddress().String(), floating.String())
	}
}

func TestANewSwitchTakesOverTheGuestsOfTheLast(t *testing.T) {
	l := newTestLab(t)
	g := l.boot("db", 11)
	l.serveTCP("192.0.2.1:80", answerAtEOF)
	g.wantEcho("192.0.2.1:80", "before")
	same(t, "the first switch's orphans", fmt.Sprint(l.apply()), "[]")
	l.stop()
	same(t, "the next one's", fmt.Sprint(l.start()), "["+g.nic+"]")
	g.wantEcho("192.0.2.1:80", "after")
	_, err := l.Forward(t.Context(), g.nic, g.ip, nil)
	check(t, err)
	same(t, "its orphans at last", fmt.Sprint(l.apply()), "[]")
}

func TestNoFrameUpsetsTheGateway(t *testing.T) {
	l := newTestLab(t)
	g := l.boot("db", 11)
	request, err := dhcpv4.NewDiscovery(g.mac[:])
	check(t, err)
	to := gatewayMAC()
	g.sendRaw(nil)
	for _, payload := range [][]byte{
		append([]byte{8, 0}, udpPacket(addrPort("10.9.0.11:68"), addrPort("10.9.0.1:67"), request.ToBytes())...),
		append([]byte{8, 0}, udpPacket(addrPort("10.9.0.11:99"), addrPort("10.9.0.1:53"), []byte("\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x02db\x00\x00\x01\x00\x01"))...),
		append([]byte{8, 0}, echoRequest(g.ip, addr("192.0.2.1"))...),
		append([]byte{8, 6, 0, 1, 8, 0, 6, 4, 0, 1}, make([]byte, 20)...),
	} {
		frame := slices.Concat(to[:], g.mac[:], payload)
		for i := range frame {
			g.sendRaw(frame[:i])
			for _, value := range []byte{0, 21, 0x4f, 0xff} {
				g.sendRaw(slices.Concat(frame[:i], []byte{value}, frame[i+1:]))
			}
		}
	}
	l.serveTCP("192.0.2.1:80", answerAtEOF)
	g.wantEcho("192.0.2.1:80", "still there")
}

func TestAFrameThatWasSentInPartIsFinished(t *testing.T) {
	l := newTestLab(t)
	listener, err := net.Listen("unix", NICSocket(l.segment, "slow"))
	check(t, err)
	defer listener.Close()
	old, to := plug(t, l.segment, 1), broadcast()
	var want []byte
	for range 50 { // more than the socket holds, and less than the port's queue
		frame := slices.Concat(to[:], old.mac[:], []byte(randomText(65_000)))
		old.sendRaw(frame)
		want = slices.Concat(want, lengthOf(frame), frame)
	}
	conn, err := listener.Accept()
	check(t, err)
	defer conn.Close()
	check(t, conn.SetDeadline(time.Now().Add(longEnough)))
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the stream is out of step: %v", err)
	}
}
