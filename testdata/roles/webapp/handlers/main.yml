# Without `use`, the module's name is a fact too, but one that depends on the host of the tests.
- name: Restart webapp
  become: true
  service: {name: mctl-test-webapp, state: restarted, use: "{{ ansible_local.webapp.service_manager }}"}
