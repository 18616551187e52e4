# shellcheck shell=sh
# Lets LOGIN_USER become root without a password, in a guest that has doas in place of sudo.
has sudo || ! has doas || echo "permit nopass $LOGIN_USER" >>/etc/doas.conf
