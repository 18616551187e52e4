# shellcheck shell=sh
# Has the guest trust the PEM texts in CERTIFICATES, and no longer those that it was given before.
anchors=/usr/local/share/ca-certificates bundle=/etc/ssl/certs/ca-certificates.crt
# These are Fedora's, SUSE's and Arch's.
for folder in /etc/pki/ca-trust/source/anchors /etc/pki/trust/anchors /etc/ca-certificates/trust-source/anchors; do
	[ ! -d $folder ] || anchors=$folder
done
mkdir -p $anchors ${bundle%/*}
rm -f $anchors/mctl-*.crt ${bundle%/*}/mctl-*.pem
# Debian's tool takes one certificate from a file.
last_line='-----END CERTIFICATE-----' count=0 rest=$CERTIFICATES
while [ -n "$rest" ]; do
	count=$((count + 1))
	put $anchors/mctl-$count.crt 022 "${rest%%"$last_line"*}$last_line"
	rest=${rest#*"$last_line"?}
done
if has update-ca-trust; then
	update-ca-trust extract
elif has update-ca-certificates; then
	update-ca-certificates >/dev/null
elif [ -n "$CERTIFICATES" ]; then
	# A small image has no such tool. If a step installs it, it finds the files above.
	set_block $bundle "$CERTIFICATES"
else
	drop_block $bundle
fi
