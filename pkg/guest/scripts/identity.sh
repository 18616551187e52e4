# shellcheck shell=sh
# Gives the guest its HOST_NAME and its own MACHINE_ID.
printf '%s\n' "$HOST_NAME" >/etc/hostname
# A container may set it only by the system call.
printf '%s' "$HOST_NAME" 2>/dev/null >/proc/sys/kernel/hostname || hostname "$HOST_NAME" || hostnamectl set-hostname "$HOST_NAME"

old_id=''
[ ! -r /etc/machine-id ] || read -r old_id </etc/machine-id || :
if [ "$old_id" != "$MACHINE_ID" ]; then
	[ -e /etc/machine-id ] || put /etc/machine-id 222 ''
	# On a first boot, systemd may still have a read-only id mounted here.
	if ! printf '%s\n' "$MACHINE_ID" 2>/dev/null >/etc/machine-id; then
		umount /etc/machine-id
		printf '%s\n' "$MACHINE_ID" >/etc/machine-id
	fi
	[ ! -f /var/lib/dbus/machine-id ] || printf '%s\n' "$MACHINE_ID" >/var/lib/dbus/machine-id
	# journalctl looks under the new id, so the journal has to move there.
	[ ! -d /run/systemd/system ] || systemctl --no-block try-restart systemd-journald || :
fi
