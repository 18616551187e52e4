# shellcheck shell=bash
# The cache that hack/images/build and hack/hosts/build share. Each sets $recipes to its
# own folder, and sources this file.

# A rig reaches the cache through a link, and an entry may have the path of another in its key.
cache=$(readlink -m "${XDG_CACHE_HOME:-$HOME/.cache}/mctl-images")
# shellcheck disable=SC2034 # for the scripts that source this
mirror=${DEBIAN_MIRROR:-http://deb.debian.org/debian}
run_step=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/steps/run
mkdir -p "$cache"

# digest PATH... covers what git records of the files: name, execute bit and content.
digest() {
	(
		cd "${recipes:?}" || exit
		find "$@" -type f -perm -u+x | LC_ALL=C sort
		find "$@" -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum
	) | sha256sum | cut -c -16
}

# ensure ENTRY STEP ARGUMENT... has the script steps/STEP make a missing cache entry.
ensure() {
	local entry=$cache/$1 step=$recipes/steps/$2 sudo=()
	shift 2
	((EUID == 0)) || sudo=(sudo "--preserve-env=http_proxy,https_proxy,no_proxy")
	if [[ ! -d $entry ]]; then
		{
			flock 8
			# Nothing that a step mounts can outlive a namespace of its own.
			[[ -d $entry ]] || "${sudo[@]}" unshare --mount "$run_step" "$entry" "$step" "$@"
		} 8>"$entry.lock"
	fi
	touch "$entry"
}

remove_unused_entries() {
	find "$cache" -mindepth 1 -maxdepth 1 -user "$EUID" -mtime +14 -exec rm -rf {} +
}
