# shellcheck shell=sh
# Makes a scrubbed guest a Vagrant box: BOX_KEY opens the user vagrant, sshd gets
# a new host key at boot, and the NIC that has FIRST_MAC now asks for an address.
has sudo || has doas || echo 'it has no sudo or doas, so the user vagrant of the box cannot become root, which mctl and Vagrant need: install sudo and package it again'

if ! id vagrant >/dev/null 2>&1; then
	login_shell=/bin/sh
	[ ! -x /bin/bash ] || login_shell=/bin/bash
	# "*" matches no password, while a locked account is refused its key too.
	useradd --create-home --shell $login_shell --password '*' vagrant
	mkdir -p /etc/sudoers.d
	put /etc/sudoers.d/vagrant 337 'vagrant ALL=(ALL) NOPASSWD: ALL'
	has sudo || ! has doas || echo 'permit nopass vagrant' >>/etc/doas.conf
fi
home=$(awk -F: '$1 == "vagrant" { print $6 }' /etc/passwd)
install -d -m 700 -o vagrant "$home/.ssh"
printf '%s\n' "$BOX_KEY" >>"$home/.ssh/authorized_keys"
chown vagrant: "$home/.ssh/authorized_keys"
chmod 600 "$home/.ssh/authorized_keys"

# Few systems make a host key when there is none. One of ed25519 is the quickest.
generate=/usr/local/sbin/ensure-ssh-host-key
mkdir -p ${generate%/*}
cat >$generate <<'END'
#!/bin/sh
key=/etc/ssh/ssh_host_ed25519_key
[ -s $key ] || { rm -f $key && /usr/bin/ssh-keygen -q -t ed25519 -N '' -C '' -f $key; }
END
chmod 755 $generate
if [ -d /run/systemd/system ]; then
	put /etc/systemd/system/ensure-ssh-host-key.service 022 "[Unit]
Description=Make an SSH host key if there is none
After=sshd-keygen.target sshd-keygen.service
Before=ssh.service sshd.service
[Service]
Type=oneshot
ExecStart=$generate
[Install]
WantedBy=multi-user.target"
	mkdir -p /etc/systemd/system/multi-user.target.wants
	ln -sf ../ensure-ssh-host-key.service /etc/systemd/system/multi-user.target.wants/
elif [ -d /run/openrc ]; then
	: # its sshd script makes them
elif grep -qs '^::sysinit:' /etc/inittab; then # BusyBox
	grep -q $generate /etc/inittab || sed -i "1i ::sysinit:$generate" /etc/inittab
elif [ -f /etc/default/ssh ]; then # sysvinit's script reads it as shell
	grep -q $generate /etc/default/ssh || echo "[ -d /run/systemd/system ] || $generate" >>/etc/default/ssh
else
	echo 'mctl cannot have this init system make host keys at boot' >&2
	exit 1
fi

# A box gets no seed, so the first NIC cannot be left to cloud-init.
if [ -n "$SEEDED" ]; then
	: >/etc/cloud/cloud-init.disabled
	device=''
	device_with "$FIRST_MAC"
	if has netplan; then
		put /etc/netplan/50-first-nic.yaml 077 "network: {version: 2, ethernets: {$device: {dhcp4: true, dhcp-identifier: mac}}}"
	elif has nmcli; then
		put /etc/NetworkManager/system-connections/first-nic.nmconnection 077 "$(printf '[connection]\nid=%s\ntype=ethernet\ninterface-name=%s\n[ipv4]\nmethod=auto' "$device" "$device")"
	elif has ifup && [ -f /etc/network/interfaces ]; then
		grep -qs "^iface $device " /etc/network/interfaces || printf '\nauto %s\niface %s inet dhcp\n' "$device" "$device" >>/etc/network/interfaces
	else
		put /etc/systemd/network/50-first-nic.network 022 "$(printf '[Match]\nName=%s\n[Network]\nDHCP=ipv4\n[DHCP]\nClientIdentifier=mac' "$device")"
	fi
fi
! has restorecon || restorecon -R /etc "$home" $generate >/dev/null || :
