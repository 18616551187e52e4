# shellcheck shell=sh
# Prepares one of the engine's own images, which has no user and no key for mctl. It runs as root
# from the first moment of the boot. It makes LOGIN_USER, and sets LOGIN_HOME for the script keys.
pause() { sleep 0.1 2>/dev/null || sleep 1; }

# Until it is past this state, systemd takes no orders, and cloud-init may yet write host keys.
if has systemctl; then
	while case $(systemctl is-system-running 2>/dev/null) in '' | offline | initializing) true ;; *) false ;; esac do
		pause
	done
fi

if [ -n "$CLOUD_INIT" ] && ! has cloud-init; then
	echo 'cloud_init is set, and its image has no cloud-init: name a variant that has, such as incus:images:debian/13/cloud' >&2
	exit "$UNFIT"
fi
# A package brings sshd well before its configuration. Only under systemd does cloud-init say that it is to run.
while [ -n "$CLOUD_INIT" ] && [ ! -e /run/cloud-init/result.json ] && { [ -e /run/cloud-init/enabled ] || ! has systemctl; }; do
	sleep 1
done
if ! has sshd; then
	echo 'its image has no sshd: name one that has, or a cloud variant with "cloud_init: {packages: [openssh-server]}"' >&2
	[ ! -e /run/cloud-init/result.json ] || [ -z "$CLOUD_INIT" ] || echo 'cloud-init has finished without installing it: see /var/log/cloud-init.log' >&2
	exit "$UNFIT"
fi

id "$LOGIN_USER" >/dev/null 2>&1 || add_user "$LOGIN_USER"
mkdir -p /etc/sudoers.d
put /etc/sudoers.d/90-mctl 337 "\"$LOGIN_USER\" ALL=(ALL) NOPASSWD:ALL"
# shellcheck disable=SC2034 # read by the script keys
while IFS=: read -r account _ _ _ _ home _; do
	[ "$account" != "$LOGIN_USER" ] || LOGIN_HOME=$home
done </etc/passwd
