# shellcheck shell=sh
# Readies a template to be saved, and leaves behind the process that will run a
# clone's script. DISK_SERIAL is the serial of the disk that both sides write to.
for dir in /sys/block/vd*; do
	read -r serial <"$dir/serial" || : # it has no newline
	[ "$serial" != "$DISK_SERIAL" ] || mailbox=/dev/${dir##*/} mailbox_slot=$(readlink -f "$dir/device/..")
done
if [ -z "$mailbox" ]; then
	echo 'it does not see the mailbox disk' >&2
	exit 1
fi
if ! command -v perl >/dev/null && ! command -v python3 >/dev/null; then
	echo 'it has neither perl nor python3, one of which has to renew its entropy' >&2
	exit 1
fi

# No key opens what is saved.
: >"$HOME_FOLDER/.ssh/authorized_keys"
[ "$LOGIN_USER" = root ] || [ ! -f /root/.ssh/authorized_keys ] || sed -i "\\|$CLIENT_KEY|d" /root/.ssh/authorized_keys

park() {
	exec >/dev/null 2>/dev/console
	sleep 1 # for the session to end
	slots=''
	for dir in /sys/class/net/*; do
		[ -e "$dir/device" ] || continue
		# Otherwise ifupdown would go on believing that the NIC is up.
		! command -v ifdown >/dev/null || ifdown "${dir##*/}" 2>/dev/null || :
		slot=$(readlink -f "$dir/device/..")
		slots="$slots ${slot##*/}"
	done
	# In the order of a boot, in which the kernel numbers them.
	# shellcheck disable=SC2086 # one word a slot
	slots=$(printf '%s\n' $slots | LC_ALL=C sort)
	# Without a driver a NIC sends nothing. With one again, it reads its MAC anew.
	for slot in $slots; do
		printf %s "$slot" >/sys/bus/pci/drivers/virtio-pci/unbind
	done
	rm -f /var/lib/dhcp/*.leases /var/lib/dhclient/*.lease* /var/lib/dhcpcd/*.lease /var/lib/dhcpcd/duid \
		/var/lib/NetworkManager/*.lease /var/lib/NetworkManager/secret_key /var/lib/systemd/random-seed
	sync
	echo "$PARKED" >"$mailbox"
	sync

	# The kernel forgets what it has read of a disk when that is closed.
	until read -r word <"$mailbox" && [ "$word" = "$CLONE_HEADING" ]; do
		sleep 0.05 || sleep 1
	done
	trap - HUP PIPE
	NIC_SLOTS=$slots sh -s <"$mailbox" >/dev/console 2>&1 || echo 'mctl: the clone did not get its identity' >/dev/console
	echo 1 >"$mailbox_slot/remove"
}
park &
