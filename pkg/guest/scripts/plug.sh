# shellcheck shell=sh
# Gives a clone its NICs back, now that it is somebody. NIC_SLOTS comes from park.sh.
if [ -d /run/systemd/system ]; then
	# They have read the template's machine id and configuration.
	for unit in systemd-networkd NetworkManager; do
		if [ -d "/run/$unit" ] || [ -L "/run/systemd/units/invocation:$unit.service" ]; then
			systemctl try-restart "$unit.service"
		fi
	done
	for rules in /etc/udev/rules.d/*persistent-net* /run/udev/rules.d/*netplan*; do
		[ ! -f "$rules" ] || udevadm control --reload
	done
fi
for slot in $NIC_SLOTS; do
	printf %s "$slot" >/sys/bus/pci/drivers/virtio-pci/bind
done
[ ! -f /etc/mctl/name-nics ] || sh /etc/mctl/name-nics || :
if [ -f /etc/network/interfaces ] && command -v ifup >/dev/null; then
	[ ! -d /run/udev ] || udevadm settle || : # for the NICs' names
	# DHCP asks again only after a pause, so the link gets a head start.
	[ ! -e /sys/class/net/eth0 ] || ip link set eth0 up
	ifup -a || :
fi
