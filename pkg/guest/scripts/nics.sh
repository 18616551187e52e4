# shellcheck shell=sh
# Configures a box's further NICs through whatever manages its network. NICS
# holds a word MAC=ADDRESS/BITS or MAC=dhcp for each. A leased route gets a high
# metric, so that the way out stays the first NIC. NICS6 has such a word for each
# of them that has an IPv6 address too.

# each_nic FUNCTION calls it with $id, $mac, $address, $address6 and $device set.
each_nic() {
	index=0
	for nic in $NICS; do
		index=$((index + 1))
		id=mctl$index mac=${nic%=*} address=${nic#*=} address6='' device=''
		# shellcheck disable=SC2153 # mctl sets it
		for nic6 in $NICS6; do
			[ "${nic6%=*}" != "$mac" ] || address6=${nic6#*=}
		done
		if ! device_with "$mac"; then
			echo "the guest has no NIC with MAC $mac" >&2
			exit 1
		fi
		"$1"
	done
}

netplan_nic() {
	# The first definition that matches wins, and a box's own may match any NIC.
	match="macaddress: \"$mac\""
	# netplan means the permanent MAC, and a container's NIC has none.
	[ -e "/sys/class/net/$device/device" ] || match="name: \"$device\""
	printf '    00-%s:\n      match: {%s}\n      optional: true\n' "$id" "$match"
	if [ "$address" = dhcp ]; then
		printf '      dhcp4: true\n      dhcp-identifier: mac\n      dhcp4-overrides: {route-metric: 2000}\n'
		[ -z "$address6" ] || printf '      addresses: ["%s"]\n' "$address6"
	else
		printf '      addresses: ["%s"%s]\n' "$address" "${address6:+, \"$address6\"}"
	fi
}

with_netplan() {
	rm -f /etc/netplan/90-mctl.yaml
	if [ -n "$NICS" ]; then
		nics=$(each_nic netplan_nic)
		put /etc/netplan/90-mctl.yaml 077 "$(printf 'network:\n  version: 2\n  ethernets:\n%s' "$nics")"
	fi
	netplan apply
}

networkd_nic() {
	{
		printf '[Match]\nMACAddress=%s\nDriver=virtio_net e1000 veth\n[Link]\nRequiredForOnline=no\n[Network]\n' "$mac"
		[ -z "$address6" ] || printf 'Address=%s\n' "$address6"
		if [ "$address" = dhcp ]; then
			printf 'DHCP=ipv4\n[DHCP]\nClientIdentifier=mac\nRouteMetric=2000\n'
		else
			printf 'Address=%s\n' "$address"
		fi
	} >"/etc/systemd/network/05-$id.network"
}

with_networkd() {
	mkdir -p /etc/systemd/network
	rm -f /etc/systemd/network/05-mctl*.network
	each_nic networkd_nic
	networkctl reload || systemctl restart systemd-networkd
}

networkmanager_nic() {
	ipv4="method=manual
address1=$address"
	[ "$address" != dhcp ] || ipv4='method=auto
route-metric=2000'
	ipv6=method=ignore
	[ -z "$address6" ] || ipv6="method=manual
address1=$address6"
	put "/etc/NetworkManager/system-connections/$id.nmconnection" 077 "[connection]
id=$id
type=ethernet
autoconnect-priority=100
[ethernet]
mac-address=$mac
[ipv4]
$ipv4
[ipv6]
$ipv6"
}

networkmanager_up() { nmcli --wait 0 connection up "$id"; }

with_networkmanager() {
	rm -f /etc/NetworkManager/system-connections/mctl*.nmconnection
	each_nic networkmanager_nic
	nmcli connection reload
	each_nic networkmanager_up
}

# ifupdown knows NICs only by name, which the fixed PCI slots keep stable.
ifupdown_nic() {
	devices="$devices $device"
	if [ "$address" = dhcp ]; then
		method='dhcp
	metric 2000'
	else
		method="static
	address $address"
	fi
	stanzas="$stanzas
auto $device
iface $device inet $method"
	[ -z "$address6" ] || stanzas="$stanzas
iface $device inet6 static
	address $address6
	dad-attempts 0"
}

with_ifupdown() {
	ours=''
	while read -r word rest; do
		case "$word $rest" in
		'# begin mctl'*) ours=1 ;;
		'# end mctl'*) ours='' ;;
		auto\ *) [ -z "$ours" ] || ifdown --force "$rest" </dev/null || : ;;
		esac
	done </etc/network/interfaces
	devices='' stanzas=''
	each_nic ifupdown_nic
	set_block /etc/network/interfaces "$stanzas"
	# shellcheck disable=SC2086 # one word a device
	[ -z "$devices" ] || ifup $devices
}

# wicked, too, knows NICs by name.
wicked_nic() {
	method="BOOTPROTO=static
IPADDR=$address"
	[ "$address" != dhcp ] || method='BOOTPROTO=dhcp4
DHCLIENT_ROUTE_PRIORITY=2000'
	[ -z "$address6" ] || method="$method
IPADDR_6=$address6"
	put "/etc/sysconfig/network/ifcfg-$device" 022 "# written by mctl
STARTMODE=auto
$method"
	wicked ifup "$device"
}

with_wicked() {
	for file in /etc/sysconfig/network/ifcfg-*; do
		if grep -qsx '# written by mctl' "$file"; then
			wicked ifdown "${file##*/ifcfg-}" || :
			rm "$file"
		fi
	done
	each_nic wicked_nic
}

bare_nic() {
	ip link set "$device" up
	[ -z "$address6" ] || ip address replace "$address6" dev "$device"
	if [ "$address" != dhcp ]; then
		ip address replace "$address" dev "$device"
	elif has dhcpcd; then
		dhcpcd --background --metric 2000 "$device" 2>/dev/null
	elif has dhclient; then
		dhclient -nw -e IF_METRIC=2000 "$device" 2>/dev/null
	elif has udhcpc; then
		IF_METRIC=2000 udhcpc -b -i "$device" 2>/dev/null
	else
		no_client=$device
	fi
}

exists() { [ -e "$1" ]; }

no_client=''
if has netplan && exists /etc/netplan/*.yaml; then
	with_netplan
elif has nmcli && systemctl -q is-enabled NetworkManager 2>/dev/null; then
	with_networkmanager
elif has networkctl && systemctl -q is-active systemd-networkd 2>/dev/null; then
	with_networkd
elif has wicked && [ -d /etc/sysconfig/network ]; then
	with_wicked
elif has ifup && [ -f /etc/network/interfaces ]; then
	with_ifupdown
else
	each_nic bare_nic
	# This does not outlast a reboot, and so neither must its stamp.
	# shellcheck disable=SC2034 # read by stamp
	stamps=/run
fi >/dev/null
[ -z "$no_client" ] || echo "mctl: warning: it has no DHCP client that mctl knows, so $no_client may get no address: give that NIC an ip"
