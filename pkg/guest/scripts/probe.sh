# shellcheck shell=sh
# Reports how far the guest is, a fact a line. It changes nothing and needs no
# privileges. With WAIT set, it first waits for cloud-init.
closed() { [ -d "$1" ] && [ ! -x "$1" ]; }

cloud=/run/cloud-init
while :; do
	if [ ! -e $cloud/result.json ] && { [ -e $cloud/enabled ] || [ -e $cloud/status.json ]; }; then
		if [ -z "$WAIT" ]; then
			echo 'busy cloud-init'
			exit
		fi
		sleep 0.5 || sleep 1
		continue
	fi
	result=''
	if [ -r $cloud/result.json ]; then
		while IFS= read -r line || [ -n "$line" ]; do
			result="${result}result $line
"
		done <$cloud/result.json
	fi
	# Installing a package on Enterprise Linux closes the folder, at any moment, so this is
	# asked last. The files in it are links into another.
	if closed $cloud && [ $cloud = /run/cloud-init ]; then
		cloud=/var/lib/cloud/data
	elif closed $cloud || closed ${cloud%/*} || { [ -e $cloud/result.json ] && [ ! -r $cloud/result.json ]; }; then
		echo 'unreadable cloud-init'
		exit
	else
		break
	fi
done
printf '%s' "$result"

has sudo || ! has doas || echo 'elevate doas'
[ -z "$CLOCK" ] || echo "clock $(date +%s)"

if [ -e /run/nologin ] || [ -e /etc/nologin ]; then
	echo 'busy nologin'
fi

for file in /etc/mctl-* /run/mctl-*; do
	if [ -f "$file" ] && read -r value <"$file"; then
		echo "stamp ${file##*/mctl-} $value"
	fi
done

[ -n "$ADDRESSES" ] || exit 0
for dir in /sys/class/net/*; do
	[ -r "$dir/address" ] || continue
	read -r mac <"$dir/address" || continue
	echo "link ${dir##*/} $mac"
	[ ! -e "$dir/master" ] || echo "enslaved $mac"
done
ip -o -4 address
