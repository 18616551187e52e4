# shellcheck shell=sh
# Gives the host keys the group and modes that the system gives its own. Older cloud-init writes
# the public halves for root alone.
chmod 644 /etc/ssh/ssh_host_*_key.pub
set_host_key_group
