package network

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
)

const (
	dnsPort        = 53
	dnsTimeout     = 3 * time.Second
	maxDNSDatagram = 4096
	// maxAddresses fit into a datagram of 512 bytes, beside the longest question.
	maxAddresses = 15
)

func (g *gateway) serveDNS() error {
	listener, err := gonet.ListenTCP(g.stack, tcpip.FullAddress{NIC: tcpNIC, Addr: stackAddress(g.ip), Port: dnsPort}, ipv4.ProtocolNumber)
	if err != nil {
		return err
	}
	go acceptEach(g.ctx, listener, func(conn net.Conn) {
		for conn.SetDeadline(time.Now().Add(time.Minute)) == nil {
			query, err := readDNS(conn, "tcp")
			if err != nil || writeDNS(conn, "tcp", g.resolve(query, "tcp")) != nil {
				return
			}
		}
	})
	conn, err := gonet.DialUDP(g.stack, &tcpip.FullAddress{NIC: otherNIC, Addr: stackAddress(g.ip), Port: dnsPort}, nil, ipv4.ProtocolNumber)
	if err != nil {
		return err
	}
	context.AfterFunc(g.ctx, func() { conn.Close() })
	go func() {
		for buf := make([]byte, maxDNSDatagram); g.ctx.Err() == nil; {
			if n, client, err := conn.ReadFrom(buf); err == nil {
				query := slices.Clone(buf[:n])
				g.runErrand(func() {
					if answer := g.resolve(query, "udp"); answer != nil {
						_, _ = conn.WriteTo(answer, client) // UDP may lose it
					}
				})
			}
		}
	}()
	return nil
}

func readDNS(conn net.Conn, network string) ([]byte, error) {
	if network == "udp" {
		message := make([]byte, maxDNSDatagram)
		n, err := conn.Read(message)
		return message[:n], err
	}
	var size uint16
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	message := make([]byte, size)
	_, err := io.ReadFull(conn, message)
	return message, err
}

func writeDNS(conn net.Conn, network string, message []byte) error {
	if network == "tcp" {
		message = append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...)
	}
	_, err := conn.Write(message)
	return err
}

// resolve returns the answer to a query, or nil if that is none.
func (g *gateway) resolve(query []byte, network string) []byte {
	var parser dnsmessage.Parser
	head, err := parser.Start(query)
	if err != nil || head.Response {
		return nil
	}
	question, err := parser.Question()
	if err != nil {
		return nil
	}
	answer := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: head.ID, Response: true, OpCode: head.OpCode, RecursionDesired: head.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	settings, name := g.settings.Load(), strings.ToLower(strings.TrimSuffix(question.Name.String(), "."))
	records, known := settings.recordsOf(name, question.Type)
	switch {
	case known:
	case settings.LocalOnly && strings.HasSuffix("."+name, "."+strings.ToLower(settings.Domain)):
		answer.RCode = dnsmessage.RCodeNameError
	case !settings.WayOut:
		answer.RCode = dnsmessage.RCodeRefused
	default:
		var relayed []byte
		if records, relayed, err = g.askHost(name, question.Type, query, network); err != nil {
			answer.RCode = dnsmessage.RCodeRefused
		} else if relayed != nil {
			return relayed
		}
	}
	for _, record := range records {
		answer.Answers = append(answer.Answers, dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}, Body: record})
	}
	packed, _ := answer.Pack() // what does not pack gets no answer
	return packed
}

// recordsOf returns the records of a name that is a member's, or that stands for a member's address.
func (c *Gateway) recordsOf(name string, kind dnsmessage.Type) (records []dnsmessage.ResourceBody, known bool) {
	for _, m := range c.Members {
		ip := m.IP.As4()
		switch {
		case slices.ContainsFunc(m.Names, func(own string) bool { return strings.EqualFold(own, name) }):
			if kind == dnsmessage.TypeA {
				records = append(records, &dnsmessage.AResource{A: ip})
			}
			return records, true
		case kind == dnsmessage.TypePTR && len(m.Names) > 0 && name == fmt.Sprintf("%d.%d.%d.%d.in-addr.arpa", ip[3], ip[2], ip[1], ip[0]):
			own, err := dnsmessage.NewName(m.Names[0] + ".")
			return append(records, &dnsmessage.PTRResource{PTR: own}), err == nil
		}
	}
	return nil, false
}

// askHost returns records, or a DNS server's own answer. IPv4 addresses come from the host's resolver, which
// knows /etc/hosts and the search list. That tells no more than addresses, so all else goes to its servers.
func (g *gateway) askHost(name string, kind dnsmessage.Type, query []byte, network string) (records []dnsmessage.ResourceBody, relayed []byte, err error) {
	if kind != dnsmessage.TypeA {
		relayed, err = g.relayDNS(query, network)
		// Some resolvers drop a name's IPv4 address if they hear that the name does not exist for IPv6.
		if kind != dnsmessage.TypeAAAA || (err == nil && rcodeOf(relayed) == dnsmessage.RCodeSuccess) {
			return nil, relayed, err
		}
	}
	addresses, _ := g.outside.lookUp(g.ctx, "ip4", name) // the servers say better what is wrong
	switch {
	case len(addresses) == 0 && kind == dnsmessage.TypeA:
		relayed, err = g.relayDNS(query, network)
		return nil, relayed, err
	case len(addresses) == 0:
		return nil, relayed, err
	case kind == dnsmessage.TypeA:
		for _, ip := range addresses[:min(len(addresses), maxAddresses)] {
			records = append(records, &dnsmessage.AResource{A: ip.As4()})
		}
	}
	return records, nil, nil
}

func rcodeOf(message []byte) dnsmessage.RCode {
	head, err := new(dnsmessage.Parser).Start(message)
	if err != nil {
		return dnsmessage.RCodeFormatError
	}
	return head.RCode
}

// relayDNS asks the host's servers in turn. It reads their list each time, since a VPN may have come or gone.
func (g *gateway) relayDNS(query []byte, network string) (answer []byte, err error) {
	conf, _ := os.ReadFile(g.outside.resolvConf)
	for line := range strings.Lines(string(conf)) {
		words := strings.Fields(line)
		if len(words) < 2 || words[0] != "nameserver" {
			continue
		}
		server, err := netip.ParseAddr(words[1])
		if err != nil {
			continue
		}
		if got, err := g.exchange(network, netip.AddrPortFrom(server, dnsPort), query); err == nil {
			if answer = got; rcodeOf(got) == dnsmessage.RCodeSuccess || rcodeOf(got) == dnsmessage.RCodeNameError {
				break
			}
		}
	}
	if answer == nil {
		return nil, errors.New("none of the host's DNS servers answers")
	}
	return answer, nil
}

func (g *gateway) exchange(network string, server netip.AddrPort, query []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(g.ctx, dnsTimeout)
	defer cancel()
	conn, err := g.outside.dial(ctx, network, server.String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := writeDNS(conn, network, query); err != nil {
		return nil, err
	}
	return readDNS(conn, network)
}
