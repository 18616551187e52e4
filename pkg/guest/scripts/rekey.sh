# shellcheck shell=sh
# Puts NEW_KEY in the place of OLD_KEY in the accounts' own files, and under /etc/ssh, where hardening
# roles move them. Whatever else is there stays. It can be run again. Its one fact says that
# the new key may not open the guest.
replaced='' failed=''
replace_key() {
	[ -r "$1" ] || return 0
	kept='' found=''
	while IFS= read -r line || [ -n "$line" ]; do
		case $line in *"$OLD_KEY"*) found=1 line=${line%%"$OLD_KEY"*}$NEW_KEY${line#*"$OLD_KEY"} ;; esac
		kept="$kept$line
"
	done <"$1"
	[ -n "$found" ] || return 0
	# In place, so that the file keeps its owner and label. The keys are of one length.
	if [ -w "$1" ] && printf %s "$kept" 1<>"$1"; then
		replaced=1
		# After a power cut, mctl would otherwise offer a key that the disk never got.
		sync "$1" 2>/dev/null || sync
	else
		failed=1
	fi
}
while IFS=: read -r _ _ _ _ _ home _; do
	replace_key "$home/.ssh/authorized_keys"
done </etc/passwd
for file in /etc/ssh/*keys*/* /etc/ssh/*/*authorized_keys /etc/ssh/*authorized_keys*; do
	[ ! -f "$file" ] || replace_key "$file"
done
[ -n "$replaced" ] && [ -z "$failed" ] || echo 'doubt key'
