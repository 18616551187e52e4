- name: Write the script that starts a member
  ansible.builtin.template: {src: start-etcd.j2, dest: /usr/local/bin/start-etcd, mode: "0755"}

- name: Start the members, and wait until they have a leader
  ansible.builtin.command: start-etcd
  register: started
  changed_when: "'started' in started.stdout"
