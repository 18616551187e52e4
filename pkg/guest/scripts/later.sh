# shellcheck shell=sh
# Has the cloud-init of this first boot run the script LATER once its own modules are through, and
# before the user's runcmd. A runcmd of mctl's would replace the one in the image's configuration.
# With IF_SET, it does so only if that configuration has this key.
if [ -d /var/lib/cloud/instance/scripts ] && { [ -z "$IF_SET" ] || grep -rqs "^$IF_SET:" /etc/cloud/cloud.cfg /etc/cloud/cloud.cfg.d; }; then
	put "/var/lib/cloud/instance/scripts/00-mctl-$LATER_NAME" 077 "#!/bin/sh
$LATER" 700
fi
