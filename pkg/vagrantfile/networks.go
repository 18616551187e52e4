package vagrantfile

import (
	"cmp"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mctl/pkg/machinefile"
	"mctl/pkg/model"
)

// The subnets of the network that libvirt comes with, and of the one that vagrant-libvirt makes.
const (
	libvirtDefaultSubnet = "192.168.122.0/24"
	managementSubnet     = "192.168.121.0/24"
)

// A network is one of the lab's. Vagrant declares none: they follow from the NICs.
type network struct {
	name         string
	labels       []string // what libvirt or VirtualBox calls it
	subnet       netip.Prefix
	subnet6      netip.Prefix
	spec         *value
	existsOnHost bool // it exists on the host, so its first address is not mctl's
}

// useExternal makes n the libvirt network of that name, which exists already.
func (n *network) useExternal(name *value) {
	n.labels = []string{name.text}
	n.existsOnHost = true
	n.spec.set("external", name)
}

// A nic connects a machine to a network.
type nic struct {
	machine *machine
	options *value
	ip, ip6 netip.Addr
	wants   network
	network *network
}

func (c *converter) readNetworks() {
	var nics []*nic
	for _, m := range c.machines {
		all := byAdapter(m.takeNetworks("private_network", "public_network", "hostonly", "bridged"))
		c.nameNICs(m, all)
		for _, options := range all {
			if n := c.readNIC(m, options); n != nil {
				nics = append(nics, n)
			}
		}
	}
	// Those with a subnet go first, so that the others can join them by name.
	for _, withSubnet := range []bool{true, false} {
		for _, n := range nics {
			if n.wants.hasSubnet() == withSubnet {
				n.network = c.networkFor(n)
			}
		}
	}
	for _, n := range nics {
		if !n.network.existsOnHost && n.ip.IsValid() && n.ip == model.Gateway(n.network.subnet) && !n.network.isPrivate() {
			c.note(n.options.at, "%s would be the host's address, so its network is now private: only the machines are on it", n.ip)
			n.network.spec.set("mode", newText("private", n.options.at))
		}
	}
	for _, n := range nics {
		n.machine.spec.set("networks", newList(append(n.machine.spec.get("networks").list(), c.nicValue(n))...))
	}
}

func (n *network) hasSubnet() bool { return n.subnet.IsValid() || n.subnet6.IsValid() }

func (n *network) isPrivate() bool { return n.spec.get("mode").String() == "private" }

// byAdapter orders NICs by the slots that they ask for. The others fill the free
// ones, from the second on.
func byAdapter(nics []*value) []*value {
	nics = slices.DeleteFunc(nics, func(options *value) bool { return options.take("disabled").isTrue() })
	slots, taken := map[*value]int{}, map[int]bool{}
	for _, options := range nics {
		slots[options], _ = strconv.Atoi(options.get("adapter").String())
		taken[slots[options]] = true
	}
	free := 2
	for _, options := range nics {
		for ; slots[options] == 0; free++ {
			if !taken[free] {
				slots[options] = free
			}
		}
	}
	for _, options := range nics {
		options.set("adapter", newInt(slots[options], options.at))
	}
	slices.SortStableFunc(nics, func(a, b *value) int { return slots[a] - slots[b] })
	return nics
}

func (c *converter) readNIC(m *machine, options *value) *nic {
	for key, v := range options.fields() {
		if plain, scoped := strings.CutPrefix(key, "libvirt__"); scoped {
			options.take(key)
			options.set(plain, v)
		}
	}
	options.take("id", "adapter", "auto_network")
	if options.get("tunnel_type") != nil {
		options.set("virtualbox__intnet", tunnelName(options))
	}
	n := &nic{machine: m, options: options, wants: network{spec: newMap(options.at)}}
	if !c.readAddress(n) {
		return nil
	}
	if kind := options.take("kind").text; kind == "public_network" || kind == "bridged" {
		c.readPublic(n)
	} else {
		c.readPrivate(n)
	}
	return n
}

// tunnelName returns a name for a tunnel that all its ends agree on.
func tunnelName(options *value) *value {
	options.take("tunnel_type", "tunnel_ip", "tunnel_local_ip")
	ports := newList(options.take("tunnel_port"), options.take("tunnel_local_port")).strings()
	slices.Sort(ports)
	return newText(strings.Join(append([]string{"tunnel"}, ports...), "-"), options.at)
}

func (c *converter) readAddress(n *nic) bool {
	mask := n.options.take("netmask").String()
	subnet, ip := n.options.take("network_address").String(), n.options.take("ip").String()
	if ip == "0.0.0.0" || ip == "dhcp" {
		ip = ""
	}
	written, length, _ := strings.Cut(strings.TrimSpace(cmp.Or(ip, subnet)), "/")
	if written == "" {
		return true
	}
	address, err := netip.ParseAddr(written)
	if err != nil {
		c.note(n.options.at, "the NIC with the address %s is left out, since that is not an IP address", written)
		return false
	}
	_, subnetLength, _ := strings.Cut(subnet, "/")
	if address.Is6() {
		if n.wants.subnet6 = c.subnet6(n, address, cmp.Or(mask, length, subnetLength)); ip != "" {
			n.ip6 = address
		}
		return true
	}
	mask = strings.TrimPrefix(cmp.Or(mask, length, subnetLength, "24"), "/")
	bits, err := strconv.Atoi(mask)
	if err != nil {
		bits, _ = net.IPMask(net.ParseIP(mask).To4()).Size()
	}
	if bits < 1 || bits > 30 {
		c.note(n.options.at, "the netmask %s leaves no usable subnet, so it is now /24", mask)
		bits = 24
	}
	n.wants.subnet = netip.PrefixFrom(address, bits).Masked()
	if ip != "" {
		n.ip = address
	}
	return true
}

// subnet6 returns the IPv6 subnet around an address. mask is the prefix's length, if there is one.
func (c *converter) subnet6(n *nic, address netip.Addr, mask string) netip.Prefix {
	bits, err := strconv.Atoi(strings.TrimPrefix(cmp.Or(mask, "64"), "/"))
	if err != nil || bits < 16 || bits > 126 {
		c.note(n.options.at, "the netmask %s leaves no usable subnet, so it is now /64", mask)
		bits = 64
	}
	return netip.PrefixFrom(address, bits).Masked()
}

func (c *converter) readPrivate(n *nic) {
	options, spec := n.options, n.wants.spec
	if host, err := netip.ParseAddr(options.get("ipv6_address").String()); err == nil && host.Is6() {
		n.wants.subnet6 = cmp.Or(n.wants.subnet6, c.subnet6(n, host, options.get("ipv6_prefix").String()))
		c.note(options.at, "the host does not get the address %s, so IPv6 connects only the machines", host)
		options.take("ipv6_address", "ipv6_prefix")
	}
	label, internal := options.take("network_name").asText(), options.take("virtualbox__intnet")
	dhcp, mode := options.take("type").String() == "dhcp", options.take("forward_mode").String()
	// Without an address to make it from, vagrant-libvirt needs the network to exist.
	existing := label != nil && !dhcp && mode == "" && !n.wants.hasSubnet() && options.get("dhcp_enabled") == nil
	// vagrant-libvirt joins the network that has the subnet, and a second could not start.
	if label == nil && mode == "" && !internal.isTrue() && n.wants.subnet.String() == libvirtDefaultSubnet {
		c.note(options.at, "%s is the subnet of libvirt's network default, so the machines join that", libvirtDefaultSubnet)
		label = newText("default", options.at)
	}
	if label != nil && (label.text == "default" || existing) {
		n.wants.useExternal(label)
		return
	}
	label = cmp.Or(label, options.take("name").asText())
	if label == nil && internal.is(text) && internal.text != "true" {
		label = internal
	}
	if label != nil {
		n.wants.labels = []string{label.text}
	}
	switch {
	case mode == "veryisolated" || mode == "" && internal.isTrue():
		mode = "private"
	case mode == "none":
		mode = "isolated"
	}
	if mode != "" && mode != "nat" {
		spec.set("mode", newText(mode, options.at))
	}
	spec.set("domain", options.take("domain_name").asText()).
		set("dhcp", options.take("dhcp_enabled").ifFalse()).
		set("autostart", options.take("autostart").ifTrue())
	if mtu, _ := strconv.Atoi(options.get("mtu").String()); mtu >= machinefile.LeastMTU && mtu <= machinefile.MostMTU {
		spec.set("mtu", newInt(mtu, options.take("mtu").at))
	}
}

func (c *converter) readPublic(n *nic) {
	options := n.options
	isBridge := options.take("type").String() == "bridge"
	options.take("mode")
	label := options.take("network_name").asText()
	for _, device := range options.take("dev", "bridge").list() {
		if label == nil && (isBridge || regexp.MustCompile(`^(br|virbr|vmbr|bridge)[\w.-]*$`).MatchString(device.text)) {
			n.wants.labels = []string{device.text}
			n.wants.existsOnHost = true
			n.wants.spec.set("mode", newText("bridge", device.at)).set("bridge", device.asText())
			return
		}
	}
	if label != nil {
		n.wants.useExternal(label)
		return
	}
	// A NAT network with the LAN's addresses would be refused as taken.
	lost := ""
	if ip := cmp.Or(n.ip, n.ip6); ip.IsValid() {
		lost = ", and the address " + ip.String() + " is left out"
	}
	c.note(options.at, `this public network names no bridge of the host, so it is behind NAT%s; to join your LAN, give "public" {mode: bridge, bridge: NAME}`, lost)
	n.ip, n.wants.subnet = netip.Addr{}, netip.Prefix{}
	n.ip6, n.wants.subnet6 = netip.Addr{}, netip.Prefix{}
	n.wants.labels = []string{"public"}
}

// networkFor tells networks apart by their subnets, as vagrant-libvirt does,
// and without one by their names.
func (c *converter) networkFor(n *nic) *network {
	wants, label := n.wants, strings.Join(n.wants.labels, "")
	for _, known := range c.networks {
		named := slices.Contains(known.labels, label) || label == "" && len(known.labels) == 0 && !known.hasSubnet() && !wants.hasSubnet()
		// A network has one subnet of each family.
		other := (wants.subnet.IsValid() && known.subnet.IsValid()) || (wants.subnet6.IsValid() && known.subnet6.IsValid())
		if !known.subnet.Overlaps(wants.subnet) && !known.subnet6.Overlaps(wants.subnet6) && (!named || other) {
			continue
		}
		known.subnet, known.subnet6 = cmp.Or(known.subnet, wants.subnet), cmp.Or(known.subnet6, wants.subnet6)
		if wants.subnet.IsValid() && (wants.subnet != known.subnet || label != "" && len(known.labels) > 0 && !named) {
			c.note(n.options.at, "this network overlaps %s, and is now one with it", known.name)
			if wants.subnet.Bits() < known.subnet.Bits() {
				known.subnet = wants.subnet
			}
		}
		known.labels = append(known.labels, wants.labels...)
		if !known.existsOnHost && !wants.existsOnHost {
			known.spec = wants.spec.merge(known.spec)
		}
		return known
	}
	wants.name = unique(safeName(label, "private"), "-", func(name string) bool {
		return slices.ContainsFunc(c.networks, func(known *network) bool { return known.name == name })
	})
	c.networks = append(c.networks, &wants)
	return &wants
}

func (c *converter) nicValue(n *nic) *value {
	at := n.options.at
	v := newMap(at).set("name", newText(n.network.name, at))
	if n.ip.IsValid() {
		v.set("ip", newText(n.ip.String(), at))
	}
	if n.ip6.IsValid() {
		v.set("ip6", newText(n.ip6.String(), at))
	}
	if mac := n.options.take("mac").asText(); mac != nil {
		digits := regexp.MustCompile(`[[:xdigit:]]{2}`).FindAllString(strings.ToLower(mac.text), -1)
		v.set("mac", newText(strings.Join(digits, ":"), at))
	}
	v.set("interface", n.options.take("interface")).set("configure", n.options.take("auto_config").ifFalse())
	c.noteUnneeded(n.options, "network: ", "always_destroy", "nic_type", "hostname", "iface_name", "model_type", "guest_ipv6")
	c.noteUnsupported(n.options, "network: ")
	if len(v.items) == 1 {
		return v.items[0]
	}
	return v
}

func (c *converter) networksValue() *value {
	networks := newMap(c.lab.At)
	for _, n := range c.networks {
		v := newMap(n.spec.at)
		if n.isPrivate() {
			n.spec.take("dhcp")
		} else if n.subnet.Overlaps(netip.MustParsePrefix(managementSubnet)) && !n.existsOnHost {
			c.note(v.at, "%s is the subnet of vagrant-libvirt's own management network, so `mctl up` is refused while that network runs; `mode: private` avoids that", managementSubnet)
		}
		if n.subnet.IsValid() {
			v.set("cidr", newText(n.subnet.String(), v.at))
		}
		if n.subnet6.IsValid() {
			v.set("cidr6", newText(n.subnet6.String(), v.at))
		}
		networks.set(n.name, v.merge(n.spec))
	}
	return networks.orNil()
}
