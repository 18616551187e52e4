# shellcheck shell=sh
# Puts NEW_KEY in the place of OLD_KEY for every account whose keys this user may change. Whatever
# else provisioning has put there stays. It can be run again.
while IFS=: read -r _ _ _ _ _ home _; do
	file=$home/.ssh/authorized_keys
	[ -w "$file" ] || continue
	kept='' found=''
	while IFS= read -r line || [ -n "$line" ]; do
		case $line in *"$OLD_KEY"*) found=1 line=${line%%"$OLD_KEY"*}$NEW_KEY${line#*"$OLD_KEY"} ;; esac
		kept="$kept$line
"
	done <"$file"
	[ -n "$found" ] || continue
	# In place, so that the file keeps its owner and label. The keys are of one length.
	printf %s "$kept" 1<>"$file"
	# After a power cut, mctl would otherwise offer a key that the disk never got.
	sync "$file" 2>/dev/null || sync
done </etc/passwd
