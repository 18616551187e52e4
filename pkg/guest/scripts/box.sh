# shellcheck shell=sh
# Makes a scrubbed guest a Vagrant box: BOX_KEY opens the user vagrant, sshd gets
# a new host key at boot, and the first NIC asks for an address. FIRST_MAC, if set, is that
# NIC's in a guest whose own configuration would not find it. FOLLOWER is firstnic.sh.
has sudo || has doas || echo 'it has no sudo or doas, so the user vagrant of the box cannot become root, which mctl and Vagrant need: install sudo and package it again'

if ! id vagrant >/dev/null 2>&1; then
	add_user vagrant
	mkdir -p /etc/sudoers.d
	put /etc/sudoers.d/vagrant 337 'vagrant ALL=(ALL) NOPASSWD: ALL'
	has sudo || ! has doas || echo 'permit nopass vagrant' >>/etc/doas.conf
fi
home=$(awk -F: '$1 == "vagrant" { print $6 }' /etc/passwd)
make_ssh_folder vagrant "$home"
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
[ -z "$SEEDED" ] || : >/etc/cloud/cloud-init.disabled
if [ -n "$FIRST_MAC" ]; then
	device=''
	device_with "$FIRST_MAC"
	if has netplan; then
		file=/etc/netplan/50-first-nic.yaml
		put $file 077 "network: {version: 2, ethernets: {$device: {dhcp4: true, dhcp-identifier: mac}}}"
	elif has nmcli; then
		file=/etc/NetworkManager/system-connections/first-nic.nmconnection
		put $file 077 "$(printf '[connection]\nid=%s\ntype=ethernet\ninterface-name=%s\n[ipv4]\nmethod=auto' "$device" "$device")"
	elif has ifup && [ -f /etc/network/interfaces ]; then
		file=/etc/network/interfaces
		grep -qs "^iface $device " $file || printf '\nauto %s\niface %s inet dhcp\n' "$device" "$device" >>$file
	else
		file=/etc/systemd/network/50-first-nic.network
		put $file 022 "$(printf '[Match]\nName=%s\n[Network]\nDHCP=ipv4\n[DHCP]\nClientIdentifier=mac' "$device")"
	fi
	if [ -d /run/systemd/system ]; then
		put /etc/first-nic 022 "$device"
		put /usr/local/sbin/follow-first-nic 022 "#!/bin/sh
FILE=$file NAMED=/etc/first-nic
$FOLLOWER" 755
		put /etc/systemd/system/follow-first-nic.service 022 "[Unit]
Description=Keep DHCP on the first NIC, whatever its name
DefaultDependencies=no
After=systemd-udevd.service systemd-udev-trigger.service systemd-remount-fs.service
RequiresMountsFor=/usr/local/sbin
Wants=network-pre.target
Before=network-pre.target mctl-name-nics.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh /usr/local/sbin/follow-first-nic"
		mkdir -p /etc/systemd/system/sysinit.target.wants
		ln -sf ../follow-first-nic.service /etc/systemd/system/sysinit.target.wants/
	else
		# Without systemd's names for NICs, the first is eth0 in any slot.
		sed -i "s/\\b$device\\b/eth0/g" $file
	fi
fi
! has restorecon || restorecon -R /etc "$home" ${generate%/*} >/dev/null || :
