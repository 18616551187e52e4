# Three members of an etcd cluster. See ../README.md.
defaults:
  image: ${env:IMAGE:-../../../build/images/etcd.box}
  memory: 320MiB
machines:
  node: {count: 3}
provision:
  - name: etcd
    ansible: {playbook: site.yml, become: true}
    cache: true
  - name: healthy
    hosts: node1
    shell: until etcdctl endpoint health --cluster; do sleep 1; done
    timeout: 2m
verify:
  - name: members
    shell: test "$(etcdctl member list | grep -c started)" = 3
collect: [/var/log/etcd.log]
