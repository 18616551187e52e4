# shellcheck shell=sh
# Ends the script here, unless the root filesystem lies directly on an LVM volume.
has lvs && grep -q '^/dev/mapper/[^ ]* / ' /proc/mounts || exit 0
lvs "$(awk '$2 == "/" { source = $1 } END { print source }' /proc/mounts)" >/dev/null 2>&1 || exit 0
