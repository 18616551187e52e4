# shellcheck shell=sh
# Writes a tar of the guest's logs and of the files that its arguments match. The logs are put under
# a folder whose name begins with mctl-evidence. It takes what it can.
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin
umask 077
# The guest's own disk may be what is full.
logs=$(mktemp -d /dev/shm/mctl-evidence.XXXXXX 2>/dev/null || mktemp -d /tmp/mctl-evidence.XXXXXX) || exit
trap 'rm -rf "$logs"' EXIT

if [ -d /run/systemd/system ]; then
	journalctl --no-pager --output=short-iso --lines=200000 >"$logs/journal.log" 2>&1
elif [ ! -f /var/log/syslog ] && [ ! -f /var/log/messages ]; then
	logread >"$logs/syslog.log" 2>/dev/null || rm "$logs/syslog.log"
fi
dmesg >"$logs/kernel.log" 2>&1

patterns=$#
set -- "$@" /var/log/syslog /var/log/messages '/var/log/cloud-init*.log' "$logs"
patterns=$((patterns + 4))
IFS='' # so that a pattern is expanded, and not split
while [ $patterns -gt 0 ]; do
	for path in $1; do
		[ ! -e "$path" ] || set -- "$@" ".$path"
	done
	shift
	patterns=$((patterns - 1))
done
tar -C / -chf - "$@"
