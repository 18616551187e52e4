#!/bin/sh
# Prepares a sync, as the login user. Arguments: the destination, and the command line of root's shell.
# It makes the destination, and prints what the host needs to know of the guest, with a NUL after each value.
to=$1 root_shell=$2
# root_shell has quotes of its own.
eval "as_root() { $root_shell -c \"\$@\" </dev/null; }"

for program in find stat tar xargs; do
	if ! command -v $program >/dev/null; then
		echo "a sync needs $program in the guest: install it there" >&2
		exit 1
	fi
done

# As the user first, so that new folders in their home are all theirs.
[ -d "$to" ] || mkdir -p "$to" 2>/dev/null
# shellcheck disable=SC2016 # root's shell expands it
if real=$(as_root 'mkdir -p "$1" && cd "$1" && pwd -P' sh "$to" 2>/dev/null); then
	rights=root
else
	# A step may have taken sudo away. The user's own folders can still be synced.
	real=$(mkdir -p "$to" && cd "$to" && pwd -P) || exit
	rights=user
fi
printf '%s\0' $rights "$(id -u)" "$(id -g)" "$real" "$HOME/.ssh" "$(pwd -P)/.ssh" "$(cd .ssh 2>/dev/null && pwd -P)"
