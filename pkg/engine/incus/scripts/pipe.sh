# shellcheck shell=sh
# Joins its input and output to TCP port $2 of the address $1, with whatever the guest has. bash
# comes after Python because it cannot end one direction alone.
if command -v python3 >/dev/null; then
	exec python3 -I -S -c "$3" "$1" "$2"
elif command -v bash >/dev/null; then
	# shellcheck disable=SC2016 # for bash to expand
	exec bash -c 'exec 3<>"/dev/tcp/$0/$1" || exit
		cat <&3 &
		{ cat; kill $!; } <&0 >&3 2>/dev/null &
		wait %1' "$1" "$2"
elif command -v nc >/dev/null; then
	exec nc "$1" "$2"
fi
echo 'the guest has none of python3, bash and nc, one of which has to carry the connection' >&2
exit 1
