# shellcheck shell=sh
# Prints "unheard:ADDRESS" for each of the addresses PEERS that is known not to answer ARP, which a
# guest's firewall does not filter.
unanswered() {
	while read -r address _ flags _; do
		[ "$address $flags" != "$1 0x0" ] || return 0
	done </proc/net/arp
	return 1
}
try() {
	for _ in 1 2 3; do
		# Whichever of these programs the guest has makes its kernel ask.
		# shellcheck disable=SC2016 # for bash to expand
		bash -c 'echo >"/dev/udp/$0/9"' "$1" 2>/dev/null || ping -c 1 -W 1 "$1" >/dev/null 2>&1 || :
		unanswered "$1" || return 0
		sleep 1
		unanswered "$1" || return 0
	done
	echo "unheard:$1"
}
for peer in $PEERS; do
	try "$peer" &
done
wait
