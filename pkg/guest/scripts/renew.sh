# shellcheck shell=sh
# The first thing that a clone does: it takes the time NOW.
date -u -s "@$NOW" >/dev/null
