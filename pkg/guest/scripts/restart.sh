# shellcheck shell=sh
# Reboots the guest. The stamp, which goes with /run, tells this boot from the next.
# shellcheck disable=SC2034 # read by stamp
stamps=/run
stamp restart due
sync
reboot
