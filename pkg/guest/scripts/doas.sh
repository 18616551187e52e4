# shellcheck shell=sh
# Lets LOGIN_USER become root without a password, in a guest that has doas in place of sudo.
has sudo || ! has doas ||
	echo "permit nopass setenv { http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY } $LOGIN_USER" >>/etc/doas.conf
