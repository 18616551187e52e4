# Ansible marks all text that comes from a guest as unsafe. Here such text is in paths, file
# contents, commands, loops, the environment and a module's name.
- name: Make the folders
  file: {path: "{{ webapp_dir }}/{{ item }}", state: directory, mode: "0755"}
  loop: [sites, enabled]

- name: Configure the sites
  become: true
  template: {src: site.conf.j2, dest: "{{ webapp_dir }}/sites/{{ item.name }}.conf", mode: "0644"}
  loop: "{{ webapp_sites }}"
  notify: Restart webapp

- name: Find the sites
  find: {paths: "{{ webapp_dir }}/sites"}
  register: webapp_found

- name: Enable the sites
  file: {src: "{{ item }}", dest: "{{ webapp_dir }}/enabled/{{ item | basename }}", state: link}
  loop: "{{ webapp_found.files | map(attribute='path') | list }}"

- name: Copy the settings
  copy: {src: webapp.ini, dest: "{{ webapp_dir }}/", mode: "0644", force: false}

- name: Ask who installs
  become: true
  command: printenv SUDO_USER
  register: webapp_installer
  changed_when: false

- name: Record who installs
  lineinfile: {path: "{{ webapp_dir }}/webapp.ini", line: "installer = {{ webapp_installer.stdout }}"}

- name: Read the greeting
  script: greeting.sh {{ ansible_facts.system }}
  args: {chdir: "{{ webapp_dir }}"}
  environment: {GREETING: "{{ ansible_local.webapp.greeting }}"}
  register: webapp_greeting
  changed_when: false

- name: Write the greeting
  copy: {content: "{{ webapp_greeting.stdout | trim }}", dest: "{{ webapp_dir }}/greeting", mode: "0644"}

- name: Fetch the settings
  fetch: {src: "{{ webapp_dir }}/webapp.ini", dest: "{{ playbook_dir }}/", flat: true}
