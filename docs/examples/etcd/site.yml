- hosts: node
  gather_facts: false
  roles: [etcd]
