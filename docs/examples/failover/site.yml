# One at a time, so that db1 is the first to have the address.
- hosts: db
  gather_facts: false
  serial: 1
  tasks:
    - name: Configure Redis and keepalived
      ansible.builtin.template: {src: "{{ item }}.conf.j2", dest: "/etc/{{ item }}/{{ item }}.conf", mode: "0644"}
      loop: [redis, keepalived]

    - name: Have the image's init run both, also after a crash
      ansible.builtin.blockinfile:
        path: /etc/inittab
        block: |
          ::respawn:/usr/bin/redis-server /etc/redis/redis.conf
          ::respawn:/usr/sbin/keepalived --vrrp --dont-fork --log-console >>/var/log/keepalived.log 2>&1

    - name: Wait until the address serves
      ansible.builtin.shell: |
        kill -HUP 1
        until timeout 5 redis-cli -h {{ floating_ip }} role | grep -x master; do sleep 1; done
      changed_when: false
      timeout: 120
