defaults: {image: /mnt/box/box.img, memory: 256MiB, boot_timeout: 20m}
libvirt: {accel: kvm}
machines:
  cold: {ports: ["2022:22"]}
  warm: {start: warm}
provision:
  - ansible: {playbook: site.yml}
