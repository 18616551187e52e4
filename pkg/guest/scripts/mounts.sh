# shellcheck shell=sh
# Mounts the shared folders, now and at every boot. FSTAB has their lines.
set_block /etc/fstab "$FSTAB"

# make_folder PATH makes the folders that are missing, for the owner of the last one that is there.
make_folder() {
	[ ! -d "$1/" ] || return 0
	make_folder "${1%/*}"
	mkdir "$1"
	chown "$(stat -L -c %u:%g "${1%/*}/")" "$1"
}

while read -r tag point _; do
	[ -n "$tag" ] || continue
	# fstab writes awkward characters in octal.
	path=$(printf '%b' "$(printf '%s' "$point" | sed 's/\\/\\0/g')")
	make_folder "${path%/}"
	grep -q "^$tag " /proc/mounts || mount -t virtiofs "$tag" "$path"
done <<END
$FSTAB
END
