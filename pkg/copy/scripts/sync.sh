#!/bin/sh
# The guest's side of a sync. Arguments: the destination, the login user, the
# command line of root's shell, and then the command to run in the destination.
to=$1 user=$2 root_shell=$3
shift 3

# As the user first, so that new folders in their home are all theirs.
[ -d "$to" ] || mkdir -p "$to" 2>/dev/null
# shellcheck disable=SC3067 # dash, bash and busybox all have -O
if [ ! -O "$to" ]; then
	# root_shell has quotes of its own.
	eval "as_root() { $root_shell \"\$@\"; }"
	# shellcheck disable=SC2016 # root's shell expands them
	as_root -c 'mkdir -p "$1" && chown "$2:" "$1"' sh "$to" "$user" </dev/null || exit
fi
if ! command -v "$1" >/dev/null; then
	echo "mctl: no $1" >&2
	exit 127
fi
cd "$to" && exec "$@"
