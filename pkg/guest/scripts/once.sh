# shellcheck shell=sh
# Keeps cloud-init from repeating the work of the first boot, such as the user's runcmd, when the id
# of the instance has changed with the machine's NICs. Every id of the machine begins with IDENTITY.
for marker in "/var/lib/cloud/instances/$IDENTITY"*/sem/*; do
	# A link needs no room on the disk.
	[ ! -e "$marker" ] || [ -e "/var/lib/cloud/instance/sem/${marker##*/}" ] || ln "$marker" /var/lib/cloud/instance/sem/
done
