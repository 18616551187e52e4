# shellcheck shell=sh
# Ends all processes of a test's command once its own input closes, which it also does when mctl is killed.
# The input names their process group, unless mctl was killed first. Those that have left that group still
# have $1 in their environment, and may lead groups of their own.
read -r groups
read -r _

# signal NAME sends it to all of them, and fails if there is none.
signal() {
	none=1
	# shellcheck disable=SC2013 # the paths have no spaces
	for path in $(grep -lszxF -- "$marker" /proc/[0-9]*/environ); do
		path=${path#/proc/}
		groups="$groups ${path%/environ}"
		! kill -s "$1" "${path%/environ}" || none=0
	done
	for group in $groups; do
		! kill -s "$1" -- "-$group" || none=0
	done
	return $none
}

marker=$1
signal TERM || exit 0
for _ in 1 2 3 4 5 6 7 8 9 10; do
	sleep 0.2
	signal 0 || exit 0
done
signal KILL
