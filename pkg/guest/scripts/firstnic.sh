# shellcheck shell=sh
# Keeps DHCP on the first NIC, whose name depends on its PCI slot. mctl leaves this in a box, to run
# at each boot before the network starts. FILE is the network's configuration, and NAMED a file with
# the name that this has for the NIC.
udevadm settle --timeout=30
read -r old <"$NAMED"
first=$(for device in /sys/class/net/*/device; do readlink -f "${device%/device}"; done | LC_ALL=C sort | head -n 1)
first=${first##*/}
[ -e "/sys/class/net/$first" ] && [ "$first" != "$old" ] || exit 0
sed -i "s/\\b$old\\b/$first/g" "$FILE"
echo "$first" >"$NAMED"
case $FILE in *.yaml) netplan generate ;; esac
