# shellcheck shell=sh
# The first thing that a clone does: it takes the time NOW, which is near enough for its DHCP lease.
stop_timers
date -u -s "@$NOW" >/dev/null
start_timers
