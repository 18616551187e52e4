# shellcheck shell=sh
# Runs RENAME, a sed script that turns a template's id, MACs and addresses into its clone's,
# over the files that may hold them. A box can have such files too, if it runs cloud-init.
set --
for file in /var/lib/cloud/data/instance-id /run/cloud-init/.instance-id /run/cloud-init/instance-data.json \
	/etc/netplan/*cloud-init* /run/systemd/network/* /etc/systemd/network/*cloud-init* \
	/run/NetworkManager/system-connections/* /etc/NetworkManager/system-connections/cloud-init* \
	/etc/sysconfig/network-scripts/ifcfg-* /etc/sysconfig/network/ifcfg-* \
	/etc/network/interfaces /etc/network/interfaces.d/* \
	/etc/udev/rules.d/*persistent-net* /run/udev/rules.d/*netplan* /etc/mctl/name-nics; do
	[ ! -f "$file" ] || set -- "$@" "$file"
done
[ $# = 0 ] || sed -i "$RENAME" "$@"
