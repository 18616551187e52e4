# shellcheck shell=sh
# Reports how far the guest is, a fact a line. It changes nothing and needs no
# privileges. With WAIT set, it first waits for cloud-init.
closed() { [ -d "$1" ] && [ ! -x "$1" ]; }

# cloud_init_ended reports whether cloud-init neither runs nor is yet to run in this boot.
cloud_init_ended() {
	[ -r /proc/1/comm ] || return 1 # others' processes are hidden
	for comm in /proc/[0-9]*/comm; do
		{ read -r program <"$comm"; } 2>/dev/null || continue
		case $program in cloud-init | openrc) return 1 ;; esac
	done
	[ -d /run/systemd/system ] || {
		[ -d /run/openrc ]
		return
	}
	jobs=$(systemctl list-jobs --no-legend --full 2>/dev/null) || return 1
	case $jobs in
	*shutdown.target*) return 1 ;; # cloud-init goes on after the reboot
	*cloud-final.service*) systemctl -q is-failed cloud-init-main.service ;; # since 24.3, the stages only wait for that
	esac
}

# report NAME FILE adds the file's lines to $result.
report() {
	[ -r "$2" ] || return 0
	while IFS= read -r line || [ -n "$line" ]; do
		result="$result$1 $line
"
	done <"$2"
}

cloud=/run/cloud-init looks=0
while :; do
	result=''
	if [ ! -e $cloud/result.json ] && { [ -e $cloud/enabled ] || [ -e $cloud/status.json ]; }; then
		if [ -z "$WAIT" ]; then
			echo 'busy cloud-init'
			exit
		fi
		looks=$((looks + 1))
		if [ $((looks % 6)) != 0 ] || ! cloud_init_ended || [ -e $cloud/result.json ]; then
			sleep 0.5 || sleep 1
			continue
		fi
		# Someone who has turned its services off does not want it to finish.
		case $(systemctl is-enabled cloud-final.service 2>/dev/null) in
		disabled | masked) ;;
		*) result="died cloud-init
" ;;
		esac
	fi
	report result $cloud/result.json
	report status $cloud/status.json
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
ip -o address
