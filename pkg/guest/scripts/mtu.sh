# shellcheck shell=sh
# Gives the NICs in MTUS, each as MAC=MTU, their MTU now and at each boot. A rule for udev works
# under every network manager.
rules='' device=''
for nic in $MTUS; do
	rules="${rules}ACTION==\"add\", SUBSYSTEM==\"net\", ATTR{address}==\"${nic%=*}\", ATTR{mtu}=\"${nic#*=}\"
"
	! device_with "${nic%=*}" || echo "${nic#*=}" >"/sys/class/net/$device/mtu"
done
mkdir -p /etc/udev/rules.d
put /etc/udev/rules.d/60-mctl-mtu.rules 022 "$rules"
