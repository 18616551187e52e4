#!/bin/sh
# Unpacks an upload. Arguments: the destination, and its parent folder, which is
# empty if the destination has to be a folder. The line that it prints tells the
# host how to name the archive's entries.
to=$1 parent=$2

if [ -z "$parent" ] || [ -d "$to" ]; then
	folder=$to answer=into
elif [ -e "$to" ] && [ ! -f "$to" ]; then
	echo "$to is a device or a pipe, which a copy would replace" >&2
	exit 1
else
	folder=$parent answer=as
fi
[ -d "$folder" ] || mkdir -p "$folder" || exit
if [ ! -x "$folder" ]; then # dash's cd would not say why
	echo "$folder: Permission denied" >&2
	exit 1
fi
cd "$folder" || exit
printf '\nmctl: %s\n' "$answer" # a login script may have left a line unfinished
# GNU tar would replace a link such as /lib, and change the mode of /etc. Other
# tars do not read this variable.
export LC_ALL=C TAR_OPTIONS='--keep-directory-symlink --no-overwrite-dir'
# unpack.sh follows.
set -- -xmopf -
