# shellcheck shell=sh
# Grows the root filesystem into its disk, which is now SIZE bytes. It may be full, so nothing is
# written to it before it has grown.
export TMPDIR=/run
while read -r _ _ number _ point rest; do
	if [ "$point" = / ]; then
		root_number=$number
		read -r type source _ <<-END
			${rest#* - }
		END
	fi
done </proc/self/mountinfo
block=$(readlink -f "/sys/dev/block/$root_number")
if [ -b "$source" ]; then
	block=$(readlink -f "$source")
	block=$(readlink -f "/sys/class/block/${block##*/}")
fi
filesystem=/dev/${block##*/}

volume=''
if [ -d "$block/dm" ]; then
	volume=$source
	set -- "$block"/slaves/*
	block=$(readlink -f "$1")
fi

# grow_partition FOLDER grows the partition that has that folder in /sys.
grow_partition() {
	read -r partition <"$1/partition"
	if has growpart; then
		growpart "$disk" "$partition" >/dev/null || [ $? = 1 ] # 1: it cannot grow further
	else
		echo ', +' | sfdisk --quiet --force --no-reread --no-tell-kernel -N "$partition" "$disk"
		partx --update "$disk"
	fi
}

if [ -r "$block/partition" ]; then
	disk=${block%/*}
	disk=/dev/${disk##*/}
	# A logical partition grows only within the extended one, which Linux shows as two sectors.
	read -r partition <"$block/partition"
	if [ "$partition" -ge 5 ]; then
		for other in "${block%/*}"/*[!0-9][1-4]; do
			if [ -r "$other/partition" ] && read -r sectors <"$other/size" && [ "$sectors" -le 2 ]; then
				grow_partition "$other"
			fi
		done
	fi
	grow_partition "$block"

	read -r start <"$block/start"
	read -r sectors <"$block/size"
	if [ $((SIZE - (start + sectors) * 512)) -gt $((64 * 1024 * 1024)) ]; then
		echo "mctl: warning: its root does not fill the disk, because /dev/${block##*/} is not the last partition"
	fi
fi

if [ -n "$volume" ]; then
	no_backup='backup { archive = 0 backup = 0 }'
	pvresize --config "$no_backup" "/dev/${block##*/}"
	lvextend --config "$no_backup" --extents +100%FREE "$volume" || : # it fails when nothing is free
fi >/dev/null

case $type in
ext*) resize2fs "$filesystem" ;;
xfs) xfs_growfs / ;;
btrfs) btrfs filesystem resize max / ;;
*)
	echo "mctl cannot grow a $type filesystem to $SIZE bytes" >&2
	exit 1
	;;
esac >/dev/null
[ -z "$volume" ] || vgcfgbackup >/dev/null || :
unset TMPDIR
