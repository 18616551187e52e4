# hack/dist/build sets the variables, and runs nfpm in the folder that it staged.
name: mctl
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
priority: optional
maintainer: mctl maintainers
description: |-
  Boot a lab of virtual machines on libvirt and provision it with Ansible
  One file describes the lab. One command boots its machines side by side,
  waits until all are ready, and runs Ansible once over all of them.
depends:
  - ansible-core | ansible
  - ca-certificates
  - dnsmasq-base
  - libvirt-daemon-system
  - openssh-client
  - qemu-utils
  - ${QEMU}
  - ${FIRMWARE}
recommends:
  - rsync # for Ansible's synchronize
  - virtiofsd
contents:
  - {src: bin/mctl, dst: /usr/bin/mctl}
  - {src: share/man, dst: /usr/share/man, type: tree}
  - {src: share/doc/mctl, dst: /usr/share/doc/mctl, type: tree}
  - {src: share/bash-completion/completions/mctl, dst: /usr/share/bash-completion/completions/mctl}
  - {src: share/fish/vendor_completions.d/mctl.fish, dst: /usr/share/fish/vendor_completions.d/mctl.fish}
  - {src: share/zsh/site-functions/_mctl, dst: /usr/share/zsh/vendor-completions/_mctl}
