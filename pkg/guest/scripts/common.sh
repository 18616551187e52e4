# shellcheck shell=sh
# The start of every script. Inputs arrive as upper-case variables. An emulated
# guest pays tens of milliseconds for each process, so built-ins come first.
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin
# A dropped connection must not stop a change halfway.
trap '' HUP PIPE
umask 022

has() { command -v "$1" >/dev/null; }

# device_with MAC sets $device to the NIC that has it, or fails.
device_with() {
	device=''
	for dir in /sys/class/net/*; do
		[ -e "$dir/address" ] || continue
		read -r found <"$dir/address" || continue
		[ "$found" = "$1" ] || continue
		# A container's NIC has no device. Unlike a bridge or a bond over it, it has no type either.
		if [ -e "$dir/device" ] || { [ -z "$device" ] && read -r found <"$dir/uevent" && [ "${found%%=*}" != DEVTYPE ]; }; then
			device=${dir##*/}
		fi
	done
	[ -n "$device" ]
}

# put FILE UMASK TEXT [MODE] replaces a file in one step. Only a program needs MODE.
put() {
	(
		umask "$2"
		printf '%s\n' "$3" >"$1.mctl$$"
	)
	[ -z "$4" ] || chmod "$4" "$1.mctl$$"
	mv -f "$1.mctl$$" "$1"
}

# set_block FILE TEXT [FILTER] makes TEXT mctl's part of a file that others
# write too. FILTER may change each other line, in $line.
set_block() {
	kept='' ours=''
	[ -e "$1" ] || : >"$1"
	while IFS= read -r line || [ -n "$line" ]; do
		case $line in
		'# begin mctl'*) ours=1 ;;
		'# end mctl'*) ours='' ;;
		*)
			if [ -z "$ours" ] && ${3:-:}; then
				kept="$kept$line
"
			fi
			;;
		esac
	done <"$1"
	# In place, so that the file keeps its label and any mount over it.
	printf '%s# begin mctl: changes in here are lost\n%s\n# end mctl\n' "$kept" "$2" >"$1"
}

# drop_block FILE takes mctl's part out again.
drop_block() {
	[ -f "$1" ] || return 0
	kept=$(sed '/^# begin mctl/,/^# end mctl/d' "$1")
	printf '%s' "${kept:+$kept
}" >"$1"
}

# add_user NAME makes an account. No password matches "*", while a locked account is refused its key too.
add_user() {
	login_shell=/bin/sh
	[ ! -x /bin/bash ] || login_shell=/bin/bash
	if has useradd; then
		useradd --create-home --shell $login_shell --password '*' "$1"
	else
		adduser -D -s $login_shell "$1"
		echo "$1:*" | chpasswd -e
	fi
}

# make_ssh_folder USER HOME makes the user's .ssh as the user would, unless it is there.
make_ssh_folder() {
	[ ! -d "$2/.ssh" ] || return 0
	mkdir -p "$2"
	mkdir -m 700 "$2/.ssh"
	chown "$1:" "$2/.ssh"
}

# set_host_key_group lets the group ssh_keys read the host keys where the system's own generator
# does, as on Enterprise Linux before 10. Any other sshd would refuse such keys.
set_host_key_group() {
	for generator in /usr/libexec/openssh/sshd-keygen /usr/sbin/sshd-keygen; do
		if [ -f $generator ] && grep -q 'chgrp ssh_keys' $generator && chgrp ssh_keys /etc/ssh/ssh_host_*_key; then
			chmod 640 /etc/ssh/ssh_host_*_key
		fi
	done
}

# reload_sshd has sshd read its settings and keys again, if it runs.
reload_sshd() {
	if [ -d /run/systemd/system ]; then
		# The verb's older name is the only one that systemd 219 knows, and later ones still take it.
		systemctl reload-or-try-restart sshd.service 2>/dev/null || systemctl reload-or-try-restart ssh.service
	elif [ -f /var/run/sshd.pid ] && read -r pid </var/run/sshd.pid; then
		kill -HUP "$pid"
	fi
}

# stamp PART VALUE records that a part of the set-up is done.
stamp() {
	printf '%s\n' "$2" >"${stamps:-/etc}/mctl-$1"
	stamps=''
}
