# shellcheck shell=sh
# Tells mctl the time, again and again, and moves the clock as mctl orders on descriptor 3.
stop_timers
failed=''
while date -u '+mctl: clock %s %N' && read -r order seconds <&3; do
	case $order in
	add) date -u -s "$seconds seconds" >/dev/null 2>&1 || echo 'mctl: clock cannot add' || : ;;
	set) date -u -s "@$seconds" >/dev/null || failed=1 ;;
	end) break ;;
	esac
done
start_timers
[ -z "$failed" ] || exit 1
