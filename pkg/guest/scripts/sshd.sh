# shellcheck shell=sh
# Returns once systemd or OpenRC has started sshd. In an image without host keys, that has failed until now.
if [ -d /run/systemd/system ]; then
	systemctl start ssh.service 2>/dev/null || {
		systemctl reset-failed ssh.service sshd.service 2>/dev/null || :
		systemctl start sshd.service 2>/dev/null || systemctl start ssh.service
	}
elif has rc-service && rc-service --exists sshd; then
	rc-update add sshd default
	rc-service sshd start
fi
