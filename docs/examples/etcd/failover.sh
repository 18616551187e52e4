#!/bin/sh -e
# Cuts the leader off, sees the others elect another, and heals the cluster. Run it as `mctl test -- ./failover.sh`.

# leader NODE prints the name of the member that this one takes for the leader, once it knows one.
leader() {
	# shellcheck disable=SC2016 # the guest's variable
	mctl ssh "$1" -c 'id=$(etcdctl endpoint status -w fields | sed -n "s/.*Leader. : //p")
		etcdctl member list -w fields | grep -A1 "\"ID\" : $id\$" | sed -n "s/.*Name. : .\(.*\)./\1/p"'
}

old=$(leader node1)
other=node1
[ "$old" != node1 ] || other=node2
mctl fault isolate "$old"

until mctl ssh "$other" -c 'etcdctl put colour blue'; do :; done
new=$(leader "$other")
[ "$new" != "$old" ]
echo "$new has taken over from $old"
if mctl ssh "$old" -c 'etcdctl put colour red'; then
	echo "$old still takes writes" && exit 1
fi

mctl fault clear
until [ "$(mctl ssh "$old" -c 'etcdctl get --print-value-only colour')" = blue ]; do sleep 1; done
echo "$old has caught up"
