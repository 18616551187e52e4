#!/bin/sh -e
# Cuts the leader off, sees the others elect another, and heals the cluster. Run it as `mctl test -- ./failover.sh`.

# leader NODE prints the name of the member that this one takes for the leader, once it knows one.
leader() {
	# shellcheck disable=SC2016 # the guest's variable
	mctl ssh "$1" -c 'id=$(etcdctl endpoint status -w fields | sed -n "s/.*Leader. : //p")
		etcdctl member list -w fields | grep -A1 "\"ID\" : $id\$" | sed -n "s/.*Name. : .\(.*\)./\1/p"'
}

# soon COMMAND... tries it until it passes, 60 times at most.
soon() {
	for _ in $(seq 60); do
		"$@" && return
		sleep 1
	done
	echo "gave up on: $*" && return 1
}

old=$(leader node1)
other=node1
[ "$old" != node1 ] || other=node2
mctl fault isolate "$old"

soon mctl ssh "$other" -c 'etcdctl put colour blue'
new=$(leader "$other")
[ "$new" != "$old" ]
echo "$new has taken over from $old"
if mctl ssh "$old" -c 'etcdctl put colour red'; then
	echo "$old still takes writes" && exit 1
fi

mctl fault clear
soon mctl ssh "$old" -c 'etcdctl get --print-value-only colour | grep -x blue'
echo "$old has caught up"
