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

# put FILE UMASK TEXT replaces a file in one step.
put() {
	(
		umask "$2"
		printf '%s\n' "$3" >"$1.mctl$$"
	)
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

# stamp PART VALUE records that a part of the set-up is done.
stamp() {
	printf '%s\n' "$2" >"${stamps:-/etc}/mctl-$1"
	stamps=''
}
