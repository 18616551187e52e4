# shellcheck shell=sh
# Makes what cloud-init did for the template, instance OLD_ID, count for the clone,
# instance NEW_ID, so that its next boot is not taken for a first one.
cd /var/lib/cloud || exit
mv "instances/$OLD_ID" "instances/$NEW_ID"
ln -sfn "/var/lib/cloud/instances/$NEW_ID" instance
# These hold the template's seed, and are written again at each boot.
rm -f instance/obj.pkl instance/user-data.txt* instance/cloud-config.txt /run/cloud-init/*-sensitive.json /run/cloud-init/combined-cloud-config.json
cd /
