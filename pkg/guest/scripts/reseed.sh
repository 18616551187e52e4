# shellcheck shell=sh
# Has the kernel of a guest whose memory may be a copy start its random numbers anew from SEED.
printf %s "$SEED" >/dev/urandom
# 0x5207 is RNDRESEEDCRNG. Without it the seed could lie unused for minutes.
if has perl; then
	# shellcheck disable=SC2016 # Perl's variable
	perl -e 'ioctl(STDIN, 0x5207, 0) or die "reseeding: $!\n"' </dev/urandom
elif has python3; then
	python3 -c 'import fcntl; fcntl.ioctl(0, 0x5207)' </dev/urandom
elif [ "$SHARED" = true ]; then
	echo 'mctl: warning: without perl or python3, its kernel takes up its new random seed only within minutes'
fi
