# shellcheck shell=sh
# Gives logins, sudo, services and the package manager the proxies FOR_HTTP and FOR_HTTPS, or without
# either takes them away. DIRECT and SPARE list what is reached without a proxy. No value needs quoting.
plain='' exports='' names=''
add_variables() {
	[ -n "$3" ] || return 0
	for name in "$1" "$2"; do
		names="$names $name" plain="${plain:+$plain
}$name=$3" exports="${exports:+$exports
}export $name='$3'"
	done
}
add_variables http_proxy HTTP_PROXY "$FOR_HTTP"
add_variables https_proxy HTTPS_PROXY "$FOR_HTTPS"
add_variables no_proxy NO_PROXY "$DIRECT${SPARE:+,$SPARE}"
set -f
# shellcheck disable=SC2086 # onto one line
set -- $plain
one_line=$*
# apt would take the proxy for HTTP for HTTPS too, and cloud-init runs it without the variables.
apt="Acquire::http::Proxy \"${FOR_HTTP:-DIRECT}\";
Acquire::https::Proxy \"${FOR_HTTPS:-DIRECT}\";"
IFS=,
for host in $DIRECT; do
	case $host in
	*[:/*]* | .*) ;;
	*) apt="$apt
Acquire::http::Proxy::$host \"DIRECT\";" ;;
	esac
done
unset IFS
set +f

# own_file FILE UMASK TEXT writes a file that is mctl's alone, if the guest has the folder for it.
own_file() {
	if [ -z "$names" ]; then
		rm -f "$1"
	elif [ -d "${1%/*}" ]; then
		put "$@"
	fi
}

# own_block FILE TEXT does likewise for mctl's part of a file that the guest has.
own_block() {
	if [ ! -f "$1" ]; then
		return 0
	elif [ -n "$names" ]; then
		set_block "$@"
	else
		drop_block "$1"
	fi
}

if [ -n "$names" ]; then
	mkdir -p /etc/profile.d
	[ ! -d /run/systemd/system ] || mkdir -p /etc/systemd/system.conf.d
	[ -e /etc/environment ] || : >/etc/environment
fi
own_block /etc/environment "$plain"
own_file /etc/profile.d/mctl-proxy.sh 022 "$exports"
own_file /etc/sudoers.d/mctl-proxy 337 "Defaults env_keep += \"${names# }\""
# Without PAM, sshd does not read /etc/environment.
own_file /etc/ssh/sshd_config.d/zz-mctl-proxy.conf 022 "SetEnv $one_line"
own_file /etc/systemd/system.conf.d/mctl-proxy.conf 022 "[Manager]
DefaultEnvironment=$one_line"
own_file /etc/apt/apt.conf.d/00mctl-proxy 022 "$apt"
# dnf has one setting for every scheme. Without that it reads the variables.
if [ -n "$FOR_HTTP" ] && [ -n "$FOR_HTTPS" ]; then
	own_block /etc/dnf/dnf.conf "proxy=$FOR_HTTPS"
elif [ -f /etc/dnf/dnf.conf ]; then
	drop_block /etc/dnf/dnf.conf
fi
own_block /etc/sysconfig/proxy "PROXY_ENABLED=yes
$plain"
own_block /etc/conf.d/cloud-final "$exports" # for apk, under OpenRC
[ ! -d /run/systemd/system ] || systemctl daemon-reload
[ -n "$KEYS_FOLLOW" ] || reload_sshd
