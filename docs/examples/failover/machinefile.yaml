# Redis with a replica, behind an address that keepalived moves. See ../README.md.
defaults:
  image: ${env:IMAGE:-../../../build/images/redis.box}
  memory: 256MiB
networks:
  lan: {mode: private, cidr: 10.9.0.0/24}
machines:
  db: {count: 2, networks: [{name: lan, ip: 10.9.0.11, interface: lan0}]}
  client: {networks: [{name: lan, ip: 10.9.0.2, interface: lan0}]}
provision:
  - name: redis
    ansible:
      playbook: site.yml
      become: true
      extra_vars:
        floating_ip: 10.9.0.100
        use_witness: ${env:WITNESS:-true}
collect: [/var/log/redis/*.log, /var/log/keepalived.log]

x-checks:
  - &write {name: write, hosts: client, eventually: 60s, shell: timeout 5 redis-cli -e -h 10.9.0.100 set after yes}
  - &kept {name: nothing is lost, hosts: client, shell: redis-cli -h 10.9.0.100 get before | grep -x yes}
  - &replicated {name: both have it, hosts: db, eventually: 60s, shell: redis-cli get after | grep -x yes}

verify:
  - {name: write, hosts: client, eventually: 60s, shell: timeout 5 redis-cli -e -h 10.9.0.100 set before yes}
  - {name: both have it, hosts: db, eventually: 60s, shell: redis-cli get before | grep -x yes}

scenarios:
  partition:
    - fault: isolate db1
    - {name: db1 steps down, hosts: db1, eventually: 30s, shell: redis-cli role | grep -x slave}
    - *write
    - *kept
    - fault: clear
    - *replicated
  crash:
    - fault: crash db1
    - *write
    - *kept
    - fault: clear
    - *replicated
  skewed-clock:
    - fault: clock db2 +10m
    - *write
    - *replicated
    - {name: the address stays, hosts: db1, shell: ip address show lan0 | grep -F 10.9.0.100}
