#!/bin/sh
# cloud-init runs this as vendor data. It installs Incus's agent from the drive that Incus gives a VM.
set -eu
# Ubuntu's images start the same agent by themselves, under its former name. A second one would fail.
if systemctl --quiet is-active lxd-agent.service incus-agent.service; then exit 0; fi
drive=/run/mctl-agent.d
mkdir -p $drive
mount -o ro LABEL=incus-agent $drive
(cd $drive && ./install.sh)
umount $drive
# SELinux lets systemd run only what is labelled as a program. The agent is copied to /run at each
# start, and Incus's installer labels that path only in recent releases, and only with semanage.
if selinuxenabled 2>/dev/null; then
	mkdir -p /etc/systemd/system/incus-agent.service.d
	printf '[Service]\nExecStartPre=-/usr/bin/chcon -t bin_t /run/incus_agent/incus-agent\n' \
		>/etc/systemd/system/incus-agent.service.d/mctl-selinux.conf
	systemctl daemon-reload
fi
systemctl start incus-agent
