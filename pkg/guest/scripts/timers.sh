# shellcheck shell=sh
# After a jump of the clock, systemd makes up for each calendar time that was skipped. That would
# upgrade the guest's packages in the middle of a step. So the distribution's timers are stopped
# for the jump, and then wait for their next time, as in a guest that has just been made.
timer_stamps=/var/lib/systemd/timers

stop_timers() {
	timers=''
	set -- "$timer_stamps"/stamp-*.timer
	[ -d /run/systemd/system ] && [ -e "$1" ] || return 0
	for timer in $(systemctl list-units --type=timer --state=active --plain --no-legend); do
		[ -e "$timer_stamps/stamp-$timer" ] || continue
		[ -f "/lib/systemd/system/$timer" ] || continue
		# Starting a timer that also counts from the boot would set it off.
		while IFS= read -r line; do
			case $line in OnBootSec=* | OnStartupSec=*) continue 2 ;; esac
		done <"/lib/systemd/system/$timer"
		timers="$timers $timer"
	done
	# shellcheck disable=SC2086 # one word a timer
	[ -z "$timers" ] || systemctl stop -- $timers || :
}

start_timers() {
	[ -n "$timers" ] || return 0
	# A stamp's time is that of the timer's last run.
	for timer in $timers; do
		true >"$timer_stamps/stamp-$timer" || :
	done
	# shellcheck disable=SC2086 # one word a timer
	systemctl start --no-block -- $timers || :
}
