#!/bin/sh
# Packs a download: a folder's entries from ./ on, or a file alone. A link is
# followed only if it is the source itself.
from=$1

export LC_ALL=C TAR_OPTIONS=
if [ -d "$from" ]; then
	exec tar -cf - -C "$from" .
fi
exec tar -chf - -C "${from%/*}/" "./${from##*/}"
