# shellcheck shell=sh
# Gives a high metric to the routes that the NICs with the MACs in LEASED get by DHCP, so
# that the way out stays the first NIC. The seed asks for that too, but cloud-init drops
# it when it writes for NetworkManager or systemd-networkd.
rm -f /etc/NetworkManager/conf.d/90-mctl.conf /etc/systemd/network/*.network.d/mctl.conf
device=''
for mac in $LEASED; do
	device_with "$mac" || continue
	if [ -d /etc/NetworkManager/conf.d ]; then
		printf '[connection-mctl-%s]\nmatch-device=mac:%s\nipv4.route-metric=2000\n' "$device" "$mac" >>/etc/NetworkManager/conf.d/90-mctl.conf
		# It may not run yet, and then reads the file when it starts.
		if [ -d /run/NetworkManager/devices ] && nmcli general reload conf; then
			nmcli --wait 0 device connect "$device" || :
		fi
	fi
	for file in /etc/systemd/network/10-cloud-init-*.network; do
		grep -qsix "MACAddress=$mac" "$file" || continue
		mkdir -p "$file.d"
		printf '[DHCPv4]\nRouteMetric=2000\n' >"$file.d/mctl.conf"
		systemctl --no-block try-restart systemd-networkd
	done
done >/dev/null
