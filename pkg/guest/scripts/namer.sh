# shellcheck shell=sh
# Gives each NIC in NAMES, which holds words MAC=NAME, that name. A NIC that has
# the name gets the other's in exchange. mctl leaves this in a guest, to run at each boot.
PATH=$PATH:/usr/sbin:/sbin
# The names that the NICs had, each in a file named after its MAC.
former=/run/mctl/nics

rename() {
	read -r flags <"/sys/class/net/$1/flags"
	ip link set dev "$1" down
	ip -4 address flush dev "$1" 2>/dev/null || :
	if ! ip link set dev "$1" name "$2" 2>/dev/null; then
		# udev may have given it to some NIC as an alternative name.
		ip link property del dev "$2" altname "$2" || :
		ip link set dev "$1" name "$2"
	fi
	[ $((flags & 1)) = 0 ] || ip link set dev "$2" up
}

[ ! -d /run/udev ] || udevadm settle --timeout=30 || :
[ -d $former ] || mkdir -p $former
for pair in $NAMES; do
	name=${pair#*=} device=''
	for dir in /sys/class/net/*; do
		[ -e "$dir/device" ] || continue
		read -r mac <"$dir/address"
		[ -e "$former/$mac" ] || echo "${dir##*/}" >"$former/$mac"
		[ "$mac" != "${pair%=*}" ] || device=${dir##*/}
	done
	if [ -z "$device" ] || [ "$device" = "$name" ]; then
		continue
	elif [ -e "/sys/class/net/$name/device" ]; then
		rename "$name" mctl-swap
		rename "$device" "$name"
		rename mctl-swap "$device"
	else
		rename "$device" "$name"
	fi
done
