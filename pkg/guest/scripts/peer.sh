# shellcheck shell=sh
# Prints "unheard" if the address PEER is known not to answer ARP, which a guest's firewall does not
# filter. Whichever of these programs the guest has makes its kernel ask.
entry() {
	flags=''
	while read -r address _ found _; do
		[ "$address" != "$PEER" ] || flags=$found
	done </proc/net/arp
}
for _ in 1 2 3; do
	# shellcheck disable=SC2016 # for bash to expand
	bash -c 'echo >"/dev/udp/$0/9"' "$PEER" 2>/dev/null || ping -c 1 -W 1 "$PEER" >/dev/null 2>&1 || :
	entry
	[ "$flags" = 0x0 ] || exit 0
	sleep 1
	entry
	[ "$flags" = 0x0 ] || exit 0
done
echo unheard
