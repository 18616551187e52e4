package vagrantfile

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"
)

type hostPort struct {
	address, protocol string
	number            int
}

func (p hostPort) collides(other hostPort) bool {
	everywhere := p.address == "0.0.0.0" || other.address == "0.0.0.0"
	return p.number == other.number && p.protocol == other.protocol && (everywhere || p.address == other.address)
}

// takeNetworks returns the options of the machine's networks of some types, with
// the type under "kind". As in Vagrant, one with an earlier one's id is merged
// over it within a block, and replaces it from another.
func (m *machine) takeNetworks(kinds ...string) []*value {
	merged, scopes := newMap(m.at), map[string]int64{}
	for i, network := range m.takeCalls("vm.network") {
		kind, options := network.arg(0), network.options()
		if net.ParseIP(kind.String()) != nil { // before Vagrant 0.9, networks had no type
			options.set("ip", kind)
			kind = newText("hostonly", kind.at)
		}
		if !slices.Contains(kinds, kind.String()) {
			m.calls = append(m.calls, network)
			continue
		}
		if address := network.arg(1); address.is(text) { // as version 1 of the format has it
			options.set("ip", address)
		}
		id := options.get("id").String()
		if kind.text == "forwarded_port" {
			id = cmp.Or(id, options.get("host_ip").String()+cmp.Or(options.get("protocol").String(), "tcp")+options.get("host").String())
		}
		id = kind.text + "-" + cmp.Or(id, strconv.Itoa(i))
		if scopes[id] == network.Scope {
			options = merged.get(id).merge(options)
		}
		scopes[id] = network.Scope
		merged.set(id, options.set("kind", kind))
	}
	return merged.items
}

func (c *converter) readPorts(m *machine) {
	forwards := m.takeNetworks("forwarded_port")
	for _, old := range m.takeCalls("vm.forward_port") {
		options := old.options()
		if old.arg(2).isScalar() { // before Vagrant 0.9, a name came first
			options.set("id", old.arg(0))
			old.Args = old.Args[1:]
		}
		forwards = append(forwards, options.set("guest", old.arg(0)).set("host", old.arg(1)))
	}
	var ports []*value
	for _, options := range forwards {
		options.take("kind", "auto_correct", "gateway_ports")
		if options.take("disabled").isTrue() {
			continue
		}
		if options.take("id").String() == "ssh" {
			c.aside(options.at, "the forwarded port for Vagrant's own SSH is not needed: use `mctl ssh` or `mctl ssh-config`")
			continue
		}
		ports = append(ports, c.forward(options))
		c.noteUnsupported(options, "forwarded_port: ")
	}
	m.spec.set("ports", newList(ports...))
}

func (c *converter) forward(options *value) *value {
	const loopback = "127.0.0.1"
	address := strings.NewReplacer("localhost", loopback, "*", "0.0.0.0").Replace(options.take("host_ip").String())
	if address == "" {
		c.note(options.at, `Vagrant opens this port on all of the host's addresses, and mctl on 127.0.0.1; write "0.0.0.0:HOST:GUEST" to open it to others`)
	}
	guest := integer(options.take("guest"))
	number, err := strconv.Atoi(integer(options.take("host")).String())
	if err != nil || guest == nil {
		c.note(options.at, "a forwarded port without numbers for host and guest is left out")
		return nil
	}
	port := hostPort{cmp.Or(address, loopback), strings.ToLower(cmp.Or(options.take("protocol").String(), "tcp")), number}
	for slices.ContainsFunc(c.ports, port.collides) {
		port.number++
		c.note(options.at, "several machines forward the host port %d, so the later ones get the next free ports", number)
	}
	c.ports = append(c.ports, port)
	written := strconv.Itoa(port.number)
	if port.address != loopback {
		written = net.JoinHostPort(port.address, written)
	}
	return newText(strings.TrimSuffix(written+":"+guest.text+"/"+port.protocol, "/tcp"), options.at)
}
