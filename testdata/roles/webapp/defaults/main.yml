webapp_dir: "{{ ansible_facts.env.HOME }}/webapp"
webapp_sites:
  - {name: shop, port: 8080}
  - {name: blog, port: 8081}
