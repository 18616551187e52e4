# shellcheck shell=sh
# Takes from the guest all that makes it one machine of one lab. CLIENT_KEY is
# the part of mctl's public key that its line in authorized_keys must have.
# SEEDED says that cloud-init has set the guest up.

# drop FILE SED-SCRIPT deletes lines in place, so that the file keeps its label.
drop() {
	[ -f "$1" ] || return 0
	kept=$(sed "$2" "$1")
	printf '%s' "${kept:+$kept
}" >"$1"
}

while IFS=: read -r _ _ _ _ _ home _; do
	drop "$home/.ssh/authorized_keys" "\\|$CLIENT_KEY|d"
done </etc/passwd
rm -f /etc/ssh/ssh_host_*_key /etc/ssh/ssh_host_*_key.pub /etc/mctl-*

for file in /etc/hosts /etc/fstab /etc/network/interfaces; do
	drop_block $file
done
echo localhost >/etc/hostname

# What this machine and its host had agreed on in shared folders holds for no other. An empty ledger
# tells mctl that the files are an old copy.
for file in /var/lib/mctl/shared-*; do
	[ ! -f "$file" ] || : >"$file"
done

# What mctl, cloud-init and udev have tied to this machine's MACs and addresses.
rm -f /etc/netplan/90-mctl.yaml /etc/systemd/network/05-mctl*.network \
	/etc/NetworkManager/system-connections/mctl*.nmconnection /etc/udev/rules.d/70-persistent-net.rules \
	/etc/udev/rules.d/60-mctl-mtu.rules /etc/network/if-pre-up.d/01-mctl-mtu
rm -rf /etc/mctl /etc/network/if-pre-up.d/00-mctl-name-nics /etc/systemd/system/mctl-name-nics.service \
	/etc/systemd/system/sysinit.target.wants/mctl-name-nics.service
rm -f /etc/NetworkManager/conf.d/90-mctl.conf /etc/systemd/network/*.network.d/mctl.conf
for file in /etc/sysconfig/network/ifcfg-*; do
	! grep -qsx '# written by mctl' "$file" || rm "$file"
done
if [ -n "$SEEDED" ]; then
	rm -f /etc/netplan/50-cloud-init.yaml /etc/network/interfaces.d/50-cloud-init* \
		/etc/systemd/network/10-cloud-init-* /etc/NetworkManager/system-connections/cloud-init-*
	for file in /etc/sysconfig/network-scripts/ifcfg-* /etc/sysconfig/network/ifcfg-* /etc/network/interfaces; do
		if grep -qs 'Created by cloud-init\|provided by the datasource' "$file"; then
			case $file in
			*/interfaces) printf 'auto lo\niface lo inet loopback\n' >"$file" ;;
			*) rm "$file" ;;
			esac
		fi
	done
fi
rm -f /var/lib/dhcp/*.leases /var/lib/dhclient/*.lease* /var/lib/dhcpcd/*.lease /var/lib/dhcpcd/duid \
	/var/lib/NetworkManager/*.lease /var/lib/NetworkManager/secret_key

# cloud-init keeps the seed, which has the host's private key.
rm -rf /var/lib/cloud/instance /var/lib/cloud/instances /var/lib/cloud/data /var/lib/cloud/sem /var/log/cloud-init*

if [ -d /run/systemd/system ]; then
	# These would write their files again while the guest shuts down.
	systemctl stop systemd-random-seed.service 2>/dev/null || :
	journalctl --relinquish-var 2>/dev/null || :
fi
rm -rf /var/lib/systemd/random-seed /var/lib/systemd/credential.secret /var/log/journal/*
# Empty rather than gone: systemd would take that for a first boot, and reset which units are enabled.
[ ! -e /etc/machine-id ] || : >/etc/machine-id
[ -L /var/lib/dbus/machine-id ] || rm -f /var/lib/dbus/machine-id
