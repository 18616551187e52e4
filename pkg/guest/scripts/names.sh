# shellcheck shell=sh
# Runs NAMER, which is namer.sh, for NAMES, and has it run at each boot before the network
# starts. A udev rule would not do: it cannot exchange two names, and small systems have no udev.
# The first NIC, with FIRST_MAC, carries this connection, so only cloud-init can call it FIRST_NAME.
device=''
if device_with "$FIRST_MAC"; then
	case " $NAMES " in *"=$device "*)
		echo "its first NIC is called $device: give the other NIC another interface" >&2
		exit 1
		;;
	esac
	[ "${FIRST_NAME:-$device}" = "$device" ] || echo "mctl: warning: its first NIC stays $device, since only a cloud image's can be called $FIRST_NAME"
fi

# A box first gets back the names that it booted with, so that it ends as its next boot will.
undo=''
for file in /run/mctl/nics/*; do
	if [ "$IS_BOX" = true ] && [ -f "$file" ] && read -r name <"$file"; then
		undo="$undo ${file##*/}=$name"
	fi
done
# shellcheck disable=SC2153 # an input
NAMES="$undo $NAMES" sh -ec "$NAMER"

namer=/etc/mctl/name-nics unit=mctl-name-nics.service hook=/etc/network/if-pre-up.d/00-mctl-name-nics
rm -f $namer $hook /etc/systemd/system/$unit /etc/systemd/system/sysinit.target.wants/$unit
if [ -n "$NAMES" ]; then
	mkdir -p /etc/mctl
	put $namer 022 "NAMES='$NAMES'
$NAMER"
	if [ -d /run/systemd/system ]; then
		# cloud-init comes after it, and so has the last word when the seed has changed.
		put /etc/systemd/system/$unit 022 "[Unit]
Description=Name the NICs as the machinefile does
DefaultDependencies=no
After=systemd-udevd.service systemd-udev-trigger.service
Wants=network-pre.target
Before=network-pre.target cloud-init-local.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh $namer"
		mkdir -p /etc/systemd/system/sysinit.target.wants
		ln -s ../$unit /etc/systemd/system/sysinit.target.wants/$unit
	elif has ifup && [ -f /etc/network/interfaces ]; then
		mkdir -p ${hook%/*}
		put $hook 022 "#!/bin/sh
[ -d /run/mctl/nics ] || exec sh $namer" 755
	else
		# This does not outlast a reboot, and so neither must its stamp.
		# shellcheck disable=SC2034 # read by stamp
		stamps=/run
	fi
fi
