#!/bin/sh
# cloud-init runs this as vendor data. It installs Incus's agent from the drive that Incus gives a VM.
set -eu
drive=/run/mctl-agent.d
mkdir -p $drive
mount -o ro LABEL=incus-agent $drive
(cd $drive && ./install.sh)
umount $drive
systemctl start incus-agent
