#!/bin/sh
# shellcheck disable=SC2317 # in_each calls the functions by name
# Unpacks what pack.go sends on stdin into the current folder; the arguments go to tar. First
# come the name of a staging folder, and a line for each folder that gets files, in printf's
# escapes. The archive has those files in the staging folder inside their own. Only when all has
# arrived are they moved into place, so a failure leaves every old file whole.
read -r staging || exit
folders=''
while IFS= read -r line && [ -n "$line" ]; do
	folders="$folders$line
"
done

# in_each FUNCTION calls it with $folder set, for each folder that has staged files.
in_each() {
	while IFS= read -r line; do
		folder=$line
		# shellcheck disable=SC2059 # the line is a format without conversions
		case $line in *\\*) folder=$(printf "$line") ;; esac
		if [ -z "$line" ] || [ ! -d "$folder$staging" ]; then
			continue
		fi
		# tar has given a folder its mode by now, which may be read-only.
		if [ -w "$folder" ]; then
			"$1"
		else
			chmod u+w "$folder" && "$1"
			chmod u-w "$folder"
		fi
	done <<END
$folders
END
}

move() { { [ ! -e "$1" ] && [ ! -L "$1" ]; } || mv -f "$@" ..; }
commit() {
	(cd "$folder$staging" && move ./* && move ./.[!.]* && move ./..?*) || status=1
	discard
}
discard() { rm -rf "$folder$staging"; }

status=0
trap '' HUP PIPE
if tar "$@"; then
	in_each commit
else
	status=$?
	in_each discard
fi
exit $status
