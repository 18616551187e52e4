# shellcheck shell=sh
# Replaces a box's shared keys with the machine's own: CLIENT_PUBLIC for
# LOGIN_USER, whose home is LOGIN_HOME, and the host keys. SHARED has a line for each
# key that no account may keep. mctl offers the shared key and its own until this has
# worked, and each file that a login needs is replaced in one step, so it can be cut off
# anywhere and run again.
authorized=$LOGIN_HOME/.ssh/authorized_keys

# revoke FILE KEYS takes the keys out in place, so that the file keeps its owner and label.
revoke() {
	[ -s "$1" ] || return 0
	kept=$(grep -vF -e "$2" "$1") || [ $? = 1 ] # 1: none is left
	printf '%s' "${kept:+$kept
}" >"$1"
}

# Whatever opens the login user in the box is shared, so it goes for root too.
shared_with_root=$SHARED
if [ -f "$authorized" ]; then
	while read -r _ key _ || [ -n "$key" ]; do
		case $key in AAAA*) shared_with_root="$shared_with_root
$key" ;; esac
	done <"$authorized"
fi
while IFS=: read -r account _ _ _ _ home _; do
	[ "$home" != "$LOGIN_HOME" ] || continue
	keys=$SHARED
	[ "$account" != root ] || keys=$shared_with_root
	revoke "$home/.ssh/authorized_keys" "$keys"
	revoke "$home/.ssh/authorized_keys2" "$keys"
done </etc/passwd

make_ssh_folder "$LOGIN_USER" "$LOGIN_HOME"
(
	umask 077
	printf '%s\n' "$CLIENT_PUBLIC" >"$authorized.mctl$$"
)
chown "$LOGIN_USER:" "$authorized.mctl$$"
mv -f "$authorized.mctl$$" "$authorized"

key=/etc/ssh/ssh_host_ed25519_key
# An sshd that lists its host keys has to list this one.
listed='' others=''
if [ -f /etc/ssh/sshd_config ]; then # openSUSE has it under /usr/etc, and lists none there
	while read -r word value; do
		[ "$word" = HostKey ] || continue
		if [ "$value" = $key ]; then listed=1; else others=1; fi
	done </etc/ssh/sshd_config
fi
[ -n "$listed" ] || [ -z "$others" ] || sed -i "1i HostKey $key" /etc/ssh/sshd_config

# The public halves go last: sshd copes without one, but not with a wrong one.
rm -f $key.pub "${authorized}2"
put $key 077 "$HOST_PRIVATE"
rm -f /etc/ssh/ssh_host_rsa_key* /etc/ssh/ssh_host_ecdsa_key* /etc/ssh/ssh_host_dsa_key*
umask 077
printf '%s' "$RSA_PRIVATE" >/etc/ssh/ssh_host_rsa_key
printf '%s' "$ECDSA_PRIVATE" >/etc/ssh/ssh_host_ecdsa_key
umask 022
printf '%s\n' "$HOST_PUBLIC" >$key.pub
printf '%s\n' "$RSA_PUBLIC" >/etc/ssh/ssh_host_rsa_key.pub
printf '%s\n' "$ECDSA_PUBLIC" >/etc/ssh/ssh_host_ecdsa_key.pub
! has restorecon || restorecon -R /etc/ssh "$LOGIN_HOME/.ssh" || :
set_host_key_group
reload_sshd
