- hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Write a file as root
      ansible.builtin.raw: id -un >/etc/played-by
