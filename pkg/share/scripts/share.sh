#!/bin/sh
# shellcheck disable=SC2317 # the functions are called by name
# The guest's side of a shared folder, run as root. Arguments: the function to run, the folder, the login
# user, the file of the folder's ledger, the mark that the host expects there, and then find's tests for
# the paths to pass over.
action=$1 to=$2 user=$3 ledger=$4 expected=$5
shift 5
# Without that option, GNU's tar takes a backslash in a name for an escape.
export LC_ALL=C TZ=UTC0 TAR_OPTIONS=--no-unquote

# describe is find, and prints a record for each entry. No path has two slashes in a row, so they end a
# name that may have a newline.
if find / -maxdepth 0 -printf '' 2>/dev/null; then
	describe() { find "$@" -printf '%y|%m|%U|%D|%i|%s|%T@|%C@|%p//\n'; }
else
	describe() { find "$@" -exec stat -c '%A|%a|%u|%d|%i|%s|%Y|%Z %z|%n//' {} +; }
fi

# tolerate PATTERN COMMAND... runs a command, and fails unless all of its errors match the pattern.
tolerate() {
	pattern="$1|previous errors"
	shift
	{ errors=$("$@" 2>&1 >&3) && return; } 3>&1
	if printf '%s\n' "$errors" | grep -qE "$pattern"; then
		errors=$(printf '%s\n' "$errors" | grep -vE "$pattern" | grep '^[a-z/]*: ') || return 0
	fi
	echo "${errors:-$1 failed}" >&2
	return 1
}

# What the host takes for agreed has to be on the disk. After a crash, an older file would look like an edit.
flush() { sync -f "$1" 2>/dev/null || sync; }

# Folders that are made in one of the user's are all theirs.
make_folder() {
	[ -d "${1%/*}/" ] || make_folder "${1%/*}" || return
	mkdir -m 755 "$1" || return
	[ "$(stat -L -c %u "${1%/*}/")" != "$(id -u "$user")" ] || chown "$owner" "$1"
}

entries() {
	tolerate 'No such file' describe . -xdev \( \( "$@" \) -prune -o -name '*' \) || exit
	echo end//
}

list() {
	find . -maxdepth 0 -user 0 -exec chown "$owner" {} + 2>/dev/null
	mark=none
	if [ -f "$ledger" ]; then
		read -r program _ _ mark <"$ledger"
		[ "$program" = mctl ] || mark=unmarked
	fi
	while IFS=: read -r name _ _ _ _ home _ && [ "$name" != "$user" ]; do :; done </etc/passwd
	printf '%s//\n' "$mark" "$(stat -c '%i %W' .)" "$(date +%s)" "$(stat -f -c '%f %S' .)" "$(pwd -P)" "$home" "$(cat /proc/self/mountinfo)"
	entries "$@"
	[ "$mark" = "$expected" ] || [ "$mark" = none ] || cat "$ledger"
}

# What root has written becomes the user's, as all is in a mounted folder.
chown_and_list() {
	find . -xdev \( "$@" \) -prune -o -user 0 -exec chown -h "$owner" {} + 2>/dev/null
	list "$@"
}

# send packs the files that stdin names, in as many archives as xargs sees fit. The host sees which are missing.
send() {
	flush .
	tolerate "No such file|as we read it|File removed|File shrank|Cannot open|can't open" xargs -0 tar -cf -
}

# receive unpacks an archive that has the new files under tree/, and the script "apply", which calls
# the two functions after this one. It lists what it could not put in its place, and then the folder.
receive() {
	staging=.mctl-incoming
	trap 'rm -rf "$staging"' EXIT
	trap '' HUP PIPE
	rm -rf "$staging" && mkdir -m 700 "$staging" || exit
	(umask 0 && tar -xopf - -C "$staging") && chown -hR "$owner" "$staging/tree" || exit
	# shellcheck disable=SC1090 # it comes from the host
	. "./$staging/apply"
	(cd "$staging/tree" && entries -name "$staging") || exit
	rm -rf "$staging"
	flush .
	entries "$@"
}
unchanged() {
	listed=$1
	shift
	[ "$(describe "$@" -maxdepth 0 2>/dev/null)" = "$listed" ]
}
place() {
	folder=$PWD/$1
	(cd "./$staging/tree/$1" && shift && mv -f "$@" "$folder/")
}

record() {
	flush .
	umask 077
	mkdir -p "${ledger%/*}" && cat >"$ledger.new" && [ "$(tail -n 1 "$ledger.new")" = end ] && flush "$ledger.new" &&
		mv -f "$ledger.new" "$ledger" && flush "$ledger"
}

owner=$user:$(id -g "$user") || exit
if [ "$action" = list ] && [ ! -d "$to" ]; then
	rm -f "$ledger" && make_folder "$to" || exit
fi
cd "$to" && "$action" "$@"
