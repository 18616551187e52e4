#!/bin/sh
# Runs a job. The shell reads this from stdin, followed by the job's values and a
# call of one of the run_ functions. Values that come this way are in no argument
# list. stdin then stays open, and its end says that mctl has gone.

file=
shell=/bin/sh
[ ! -x /bin/bash ] || shell=/bin/bash

# sshd makes each session a process group, so 0 is the job and all it started.
end_with_connection() {
	read -r _
	trap '' TERM
	kill -TERM 0
	[ -z "$file" ] || rm -f "$file"
	sleep 2
	kill -KILL 0
}

run_program() {
	exec 3<&0
	end_with_connection <&3 >/dev/null 2>&1 &
	watcher=$!
	# A signal to the whole group must not skip the tidying.
	trap : HUP INT TERM
	(export_values && exec "$@") </dev/null 3<&-
	status=$?
	kill "$watcher" 2>/dev/null
	[ -z "$file" ] || rm -f "$file"
	exit "$status"
}

run_line() {
	# Under sshd, bash would read ~/.bashrc a second time, and print its greeting among the output.
	[ "$shell" != /bin/bash ] || run_program "$shell" --norc -c "$1"
	run_program "$shell" -c "$1"
}

# Arguments: a name for the file, its text, the interpreter and its option (both
# may be empty), and the script's own. Naming the interpreter suits a noexec /tmp.
run_script() {
	file=${TMPDIR:-/tmp}/$1 interpreter=${3:-$shell} option=$4
	if ! (umask 077 && set -C && printf %s "$2" >"$file"); then
		rm -f "$file"
		echo "mctl: cannot store the script in ${TMPDIR:-/tmp}" >&2
		exit 126
	fi
	shift 4
	run_program "$interpreter" ${option:+"$option"} "$file" "$@"
}
