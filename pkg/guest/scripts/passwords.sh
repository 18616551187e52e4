# shellcheck shell=sh
# With ALLOW set, has sshd take passwords. Otherwise it is to take none, by either of its two methods.
#
# The first line that sshd reads of a setting wins. So lines that say otherwise become comments, and
# mctl's own come last: a step can then overrule them by editing sshd_config or by adding a file to
# sshd_config.d. A configuration that is right already stays untouched.
want=${ALLOW:+yes} && want=${want:-no}
main=/etc/ssh/sshd_config
[ -f $main ] || main=/usr/etc/ssh/sshd_config # as on openSUSE
separators=' 	="'
newline='
'
changed='' drop_ins='' has_password='' has_keyboard='' has_challenge=''

# scan FILE SCOPE splits the file at its first Match into $head and $tail, and sets $edited if a line
# became a comment. SCOPE is "match" if a Match has included the file. Its own includes go to $queue.
scan() {
	head='' tail='' edited='' scope=$2 past_match=''
	while IFS= read -r line || [ -n "$line" ]; do
		case $line in
		'#'* | '') word='' ;;
		*) split "$line" ;;
		esac
		# sshd ignores the case of keywords. These beginnings are enough to tell them from all others.
		case $word in
		[Mm][Aa][Tt]*)
			scope=match past_match=1
			case $value in [Aa][Ll][Ll]) scope=$2 ;; esac
			;;
		[Ii][Nn][Cc]*) include "$line" ;;
		[Pp][Aa][Ss]*) ! agrees || has_password=1 ;;
		[Kk][Bb][Dd]*) [ -n "$ALLOW" ] || ! agrees || has_keyboard=1 ;;
		[Cc][Hh][Aa][Ll]*) [ -n "$ALLOW" ] || ! agrees || has_challenge=1 ;;
		esac
		if [ -z "$past_match" ]; then head=$head$line$newline; else tail=$tail$line$newline; fi
	done <"$1"
}

split() {
	set -f && IFS=$separators
	# shellcheck disable=SC2086 # into the keyword and its values
	set -- $1
	set +f && unset IFS
	word=$1 value=${2:-$3}
}

# agrees reports whether $line settles its setting as wanted for everyone. One that contradicts
# becomes a comment, unless it only keeps some users from using passwords.
agrees() {
	case $want:$scope:$value in
	no:global:[Nn][Oo]* | yes:global:[Yy]*) return 0 ;;
	no:match:[Nn][Oo]* | yes:match:*) ;;
	*) line="# Turned off by mctl: $line" edited=1 ;;
	esac
	return 1
}

include() {
	set -f && IFS=$separators
	# shellcheck disable=SC2086 # into the keyword and its patterns
	set -- $1
	set +f && unset IFS
	shift
	for pattern; do
		case $pattern in
		'') continue ;;
		'#'*) break ;;
		/*) ;;
		*) pattern=/etc/ssh/$pattern ;;
		esac
		[ "$pattern" != '/etc/ssh/sshd_config.d/*.conf' ] || drop_ins=1
		for included in $pattern; do
			[ ! -f "$included" ] || queue=$queue$scope:$included$newline
		done
	done
}

queue=''
scan $main global
main_head=$head main_tail=$tail main_edited=$edited
while [ -n "$queue" ]; do
	next=${queue%%"$newline"*} queue=${queue#*"$newline"}
	scan "${next#*:}" "${next%%:*}"
	# In place, so that the file keeps its owner, mode and label.
	[ -z "$edited" ] || { printf %s "$head$tail" >"${next#*:}" && changed=1; }
done

missing=''
[ -n "$has_password" ] || missing="PasswordAuthentication $want$newline"
if [ -z "$ALLOW$has_challenge" ]; then
	# Before 8.7, the older keyword is one of its own, and turns the newer on.
	case $(sshd -V 2>&1) in
	*OpenSSH_[1-7].* | *OpenSSH_8.[0-6]*) missing="${missing}ChallengeResponseAuthentication no$newline" ;;
	*) [ -n "$has_keyboard" ] || missing="${missing}KbdInteractiveAuthentication no$newline" ;;
	esac
fi
# An update would replace the distribution's own file.
if [ -n "$missing" ] && [ $main != /etc/ssh/sshd_config ] && [ -n "$drop_ins" ]; then
	mkdir -p /etc/ssh/sshd_config.d
	printf %s "$missing" >>/etc/ssh/sshd_config.d/zz-passwords.conf
	missing='' changed=1
fi
[ -z "$missing$main_edited" ] || { printf %s "$main_head$missing$main_tail" >$main && changed=1; }

# The script keys reloads sshd itself, which could miss a second signal so soon after the first.
[ -z "$changed" ] || [ -n "$KEYS_FOLLOW" ] || reload_sshd
