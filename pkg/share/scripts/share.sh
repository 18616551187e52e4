#!/bin/sh
# shellcheck disable=SC2317 # the functions are called by name
# The guest's side of a shared folder, run as root. Arguments: the function to run, the folder, the
# login user, the file of the folder's ledger, and then find's tests for the paths to pass over.
action=$1 to=$2 user=$3 ledger=$4
shift 4
export LC_ALL=C TZ=UTC0 TAR_OPTIONS=
# No path has two slashes in a row, so they end a name that may have a newline.
format='%f|%d|%s|%Y|%Z|%z|%i|%n//'

# despite_writers runs a command, and fails unless its only trouble is that files change meanwhile.
despite_writers() {
	{ errors=$("$@" 2>&1 >&3) && return; } 3>&1
	case $errors in *'No such file'* | *'as we read it'* | *'File removed'* | *'File shrank'*)
		errors=$(printf '%s\n' "$errors" | sed -n '/No such file/d; /as we read it/d; /File removed/d; /File shrank/d; /previous errors/d; /^[a-z/]*: /p')
		[ -n "$errors" ] || return 0
		;;
	esac
	echo "${errors:-$1 failed}" >&2
	return 1
}

# Folders that are made in one of the user's are all theirs.
make_folder() {
	[ -d "${1%/*}/" ] || make_folder "${1%/*}" || return
	mkdir -m 755 "$1" || return
	[ "$(stat -L -c %u "${1%/*}/")" != "$(id -u "$user")" ] || chown "$owner" "$1"
}

entries() {
	despite_writers find . -xdev \( "$@" \) -prune -exec stat -c "$format" {} + -o -exec stat -c "$format" {} + || exit
	echo end//
}

list() {
	# What root has written becomes the user's, as all is in a mounted folder.
	[ "$user" = root ] || find . -xdev \( "$@" \) -prune -o -user 0 -exec chown -h "$owner" {} + 2>/dev/null
	stat -c "$(date +%s) %i %W//" . || exit
	printf '%s//\n' "$(pwd -P)" "$(cat /proc/self/mountinfo)"
	entries "$@"
	[ ! -f "$ledger" ] || cat "$ledger"
}

# send packs the files that stdin names, in as many archives as xargs sees fit.
send() { despite_writers xargs -0 tar -cf -; }

# receive unpacks an archive that has the new files under tree/, and the script "apply", which calls
# the functions after this one.
receive() {
	staging=.mctl-incoming
	trap 'rm -rf "$staging"' EXIT
	trap '' HUP PIPE
	rm -rf "$staging" && mkdir -m 700 "$staging" || exit
	(umask 0 && tar -xopf - -C "$staging") && chown -hR "$owner" "$staging/tree" || exit
	# shellcheck disable=SC1090 # it comes from the host
	. "./$staging/apply"
	entries "$@"
}
expect() {
	listed=$1
	shift
	[ "$(stat -c "$format" "$@" 2>/dev/null)" = "$listed" ] || exit 75
}
place() {
	folder=$PWD/$1
	(cd "./$staging/tree/$1" && shift && mv -f "$@" "$folder/")
}

# The files reach the disk before the ledger that vouches for them. After a crash they would
# otherwise seem to have been emptied on purpose.
record() {
	sync -f . 2>/dev/null || sync
	umask 077
	mkdir -p "${ledger%/*}" && cat >"$ledger.new" && mv -f "$ledger.new" "$ledger"
}

owner=$user:$(id -g "$user") || exit
if [ "$action" = list ] && [ ! -d "$to" ]; then
	rm -f "$ledger" && make_folder "$to" || exit
fi
cd "$to" && "$action" "$@"
