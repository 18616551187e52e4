version: "2"
run:
  build-tags: [realvm, rig, realincus]
  timeout: 10m
linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - gochecknoinits
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    depguard:
      rules:
        libvirt:
          files: ["!**/pkg/engine/libvirt/hypervisor/**", "!**/fakevirt/**", "!$test"]
          deny:
            - {pkg: github.com/digitalocean/go-libvirt, desc: only package hypervisor speaks to libvirt}
            - {pkg: libvirt.org/go/libvirtxml, desc: only package hypervisor speaks to libvirt}
        engines:
          files: ["!**/pkg/engine/libvirt/**", "!**/pkg/engine/incus/**", "!**/pkg/connect/**", "!$test"]
          deny:
            - {pkg: mctl/pkg/engine/libvirt, desc: "only package connect knows an engine; use package engine"}
            - {pkg: mctl/pkg/engine/incus, desc: "only package connect knows an engine; use package engine"}
        test-helpers:
          files: ["!**/enginetest/**", "!**/fakevirt/**", "!$test"]
          deny:
            - {pkg: mctl/pkg/engine/enginetest, desc: it is for tests}
            - {pkg: mctl/pkg/engine/libvirt/fakevirt, desc: it is for tests}
            - {pkg: mctl/pkg/guest/guesttest, desc: it is for tests}
            - {pkg: mctl/pkg/ssh/sshtest, desc: it is for tests}
        # Imports point down the table in docs/architecture.md: each rule is a row, and allows the rows below it.
        cli-row:
          files: ["!$test", "**/pkg/cli/*.go"]
          list-mode: lax
          deny: &upward [{pkg: mctl/, desc: "imports point down the table in docs/architecture.md"}]
          allow: [mctl/pkg/ui$, mctl/pkg/connect$, mctl/pkg/lab$, mctl/pkg/admin$, mctl/pkg/access$, mctl/pkg/export$, mctl/pkg/workspace$,
            mctl/pkg/boot$, mctl/pkg/provision$, mctl/pkg/checkpoint$, mctl/pkg/ansible$, mctl/pkg/hook$, mctl/pkg/transfer$, mctl/pkg/barrier$,
            mctl/pkg/guest$, mctl/pkg/plan$, mctl/pkg/engine$, mctl/pkg/ipam$, mctl/pkg/relay$, mctl/pkg/image$, mctl/pkg/state$,
            mctl/pkg/vagrantfile$, mctl/pkg/ssh$, mctl/pkg/machinefile$, mctl/pkg/tasks$, mctl/pkg/yaml11$, mctl/pkg/model$,
            mctl/pkg/event$, mctl/pkg/usage$, mctl/pkg/debuglog$, mctl/pkg/remedy$, mctl/pkg/image/ref$, mctl/pkg/system$]
        ui-row:
          files: ["!$test", "**/pkg/ui/*.go", "**/pkg/connect/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/lab$, mctl/pkg/admin$, mctl/pkg/access$, mctl/pkg/export$, mctl/pkg/workspace$, mctl/pkg/boot$, mctl/pkg/provision$, mctl/pkg/checkpoint$,
            mctl/pkg/ansible$, mctl/pkg/hook$, mctl/pkg/transfer$, mctl/pkg/barrier$, mctl/pkg/guest$, mctl/pkg/plan$,
            mctl/pkg/engine/libvirt$, mctl/pkg/engine/incus$, mctl/pkg/engine$, mctl/pkg/ipam$, mctl/pkg/relay$, mctl/pkg/image$, mctl/pkg/state$,
            mctl/pkg/vagrantfile$, mctl/pkg/ssh$, mctl/pkg/machinefile$, mctl/pkg/tasks$, mctl/pkg/yaml11$, mctl/pkg/model$,
            mctl/pkg/event$, mctl/pkg/usage$, mctl/pkg/debuglog$, mctl/pkg/remedy$, mctl/pkg/image/ref$, mctl/pkg/system$]
        lab-row:
          files: ["!$test", "**/pkg/lab/*.go", "**/pkg/admin/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/access$, mctl/pkg/export$, mctl/pkg/workspace$, mctl/pkg/boot$, mctl/pkg/provision$, mctl/pkg/checkpoint$, mctl/pkg/ansible$, mctl/pkg/hook$,
            mctl/pkg/transfer$, mctl/pkg/barrier$, mctl/pkg/guest$, mctl/pkg/plan$, mctl/pkg/engine$, mctl/pkg/ipam$,
            mctl/pkg/relay$, mctl/pkg/image$, mctl/pkg/state$, mctl/pkg/vagrantfile$, mctl/pkg/ssh$, mctl/pkg/machinefile$,
            mctl/pkg/tasks$, mctl/pkg/yaml11$, mctl/pkg/model$, mctl/pkg/event$, mctl/pkg/usage$, mctl/pkg/debuglog$,
            mctl/pkg/remedy$, mctl/pkg/image/ref$, mctl/pkg/system$]
        access-row:
          files: ["!$test", "**/pkg/access/*.go", "**/pkg/export/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/workspace$, mctl/pkg/boot$, mctl/pkg/provision$, mctl/pkg/checkpoint$, mctl/pkg/ansible$, mctl/pkg/hook$, mctl/pkg/transfer$,
            mctl/pkg/barrier$, mctl/pkg/guest$, mctl/pkg/plan$, mctl/pkg/engine$, mctl/pkg/ipam$, mctl/pkg/relay$,
            mctl/pkg/image$, mctl/pkg/state$, mctl/pkg/vagrantfile$, mctl/pkg/ssh$, mctl/pkg/machinefile$, mctl/pkg/tasks$,
            mctl/pkg/yaml11$, mctl/pkg/model$, mctl/pkg/event$, mctl/pkg/usage$, mctl/pkg/debuglog$, mctl/pkg/remedy$,
            mctl/pkg/image/ref$, mctl/pkg/system$]
        workspace-row:
          files: ["!$test", "**/pkg/workspace/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/boot$, mctl/pkg/provision$, mctl/pkg/checkpoint$, mctl/pkg/ansible$, mctl/pkg/hook$, mctl/pkg/transfer$, mctl/pkg/barrier$,
            mctl/pkg/guest$, mctl/pkg/plan$, mctl/pkg/engine$, mctl/pkg/ipam$, mctl/pkg/relay$, mctl/pkg/image$, mctl/pkg/state$,
            mctl/pkg/vagrantfile$, mctl/pkg/ssh$, mctl/pkg/machinefile$, mctl/pkg/tasks$, mctl/pkg/yaml11$, mctl/pkg/model$,
            mctl/pkg/event$, mctl/pkg/usage$, mctl/pkg/debuglog$, mctl/pkg/remedy$, mctl/pkg/image/ref$, mctl/pkg/system$]
        boot-row:
          files: ["!$test", "**/pkg/boot/*.go", "**/pkg/provision/*.go", "**/pkg/checkpoint/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/ansible$, mctl/pkg/hook$, mctl/pkg/transfer$, mctl/pkg/barrier$, mctl/pkg/guest$, mctl/pkg/plan$,
            mctl/pkg/engine$, mctl/pkg/ipam$, mctl/pkg/relay$, mctl/pkg/image$, mctl/pkg/state$, mctl/pkg/vagrantfile$,
            mctl/pkg/ssh$, mctl/pkg/machinefile$, mctl/pkg/tasks$, mctl/pkg/yaml11$, mctl/pkg/model$, mctl/pkg/event$,
            mctl/pkg/usage$, mctl/pkg/debuglog$, mctl/pkg/remedy$, mctl/pkg/image/ref$, mctl/pkg/system$]
        ansible-row:
          files: ["!$test", "**/pkg/ansible/*.go", "**/pkg/hook/*.go", "**/pkg/transfer/*.go", "**/pkg/barrier/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/guest$, mctl/pkg/plan$, mctl/pkg/engine$, mctl/pkg/ipam$, mctl/pkg/relay$, mctl/pkg/image$,
            mctl/pkg/state$, mctl/pkg/vagrantfile$, mctl/pkg/ssh$, mctl/pkg/machinefile$, mctl/pkg/tasks$, mctl/pkg/yaml11$,
            mctl/pkg/model$, mctl/pkg/event$, mctl/pkg/usage$, mctl/pkg/debuglog$, mctl/pkg/remedy$, mctl/pkg/image/ref$, mctl/pkg/system$]
        guest-row:
          files: ["!$test", "**/pkg/guest/*.go", "**/pkg/plan/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/engine$, mctl/pkg/ipam$, mctl/pkg/relay$, mctl/pkg/image$, mctl/pkg/state$, mctl/pkg/vagrantfile$,
            mctl/pkg/ssh$, mctl/pkg/machinefile$, mctl/pkg/tasks$, mctl/pkg/yaml11$, mctl/pkg/model$, mctl/pkg/event$,
            mctl/pkg/usage$, mctl/pkg/debuglog$, mctl/pkg/remedy$, mctl/pkg/image/ref$, mctl/pkg/system$]
        engine-libvirt-row:
          files: ["!$test", "**/pkg/engine/libvirt/*.go", "**/pkg/engine/incus/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/engine/libvirt/hypervisor$, mctl/pkg/engine/incus/api$, mctl/pkg/engine$, mctl/pkg/ipam$, mctl/pkg/relay$, mctl/pkg/image$,
            mctl/pkg/state$, mctl/pkg/vagrantfile$, mctl/pkg/ssh$, mctl/pkg/machinefile$, mctl/pkg/tasks$, mctl/pkg/yaml11$,
            mctl/pkg/model$, mctl/pkg/event$, mctl/pkg/usage$, mctl/pkg/debuglog$, mctl/pkg/remedy$, mctl/pkg/image/ref$, mctl/pkg/system$]
        engine-libvirt-hypervisor-row:
          files: ["!$test", "**/pkg/engine/libvirt/hypervisor/*.go", "**/pkg/engine/incus/api/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/engine$, mctl/pkg/ipam$, mctl/pkg/relay$, mctl/pkg/image$, mctl/pkg/state$, mctl/pkg/vagrantfile$,
            mctl/pkg/ssh$, mctl/pkg/machinefile$, mctl/pkg/tasks$, mctl/pkg/yaml11$, mctl/pkg/model$, mctl/pkg/event$,
            mctl/pkg/usage$, mctl/pkg/debuglog$, mctl/pkg/remedy$, mctl/pkg/image/ref$, mctl/pkg/system$]
        engine-row:
          files: ["!$test", "**/pkg/engine/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/ipam$, mctl/pkg/relay$, mctl/pkg/image$, mctl/pkg/state$, mctl/pkg/vagrantfile$, mctl/pkg/ssh$,
            mctl/pkg/machinefile$, mctl/pkg/tasks$, mctl/pkg/yaml11$, mctl/pkg/model$, mctl/pkg/event$, mctl/pkg/usage$,
            mctl/pkg/debuglog$, mctl/pkg/remedy$, mctl/pkg/image/ref$, mctl/pkg/system$]
        ipam-row:
          files: ["!$test", "**/pkg/ipam/*.go", "**/pkg/relay/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/image$, mctl/pkg/state$, mctl/pkg/vagrantfile$, mctl/pkg/ssh$, mctl/pkg/machinefile$, mctl/pkg/tasks$,
            mctl/pkg/yaml11$, mctl/pkg/model$, mctl/pkg/event$, mctl/pkg/usage$, mctl/pkg/debuglog$, mctl/pkg/remedy$,
            mctl/pkg/image/ref$, mctl/pkg/system$]
        image-row:
          files: ["!$test", "**/pkg/image/*.go", "**/pkg/state/*.go", "**/pkg/vagrantfile/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/ssh$, mctl/pkg/machinefile$, mctl/pkg/tasks$, mctl/pkg/yaml11$, mctl/pkg/model$, mctl/pkg/event$,
            mctl/pkg/usage$, mctl/pkg/debuglog$, mctl/pkg/remedy$, mctl/pkg/image/ref$, mctl/pkg/system$]
        ssh-row:
          files: ["!$test", "**/pkg/ssh/*.go", "**/pkg/machinefile/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/tasks$, mctl/pkg/yaml11$, mctl/pkg/model$, mctl/pkg/event$, mctl/pkg/usage$, mctl/pkg/debuglog$,
            mctl/pkg/remedy$, mctl/pkg/image/ref$, mctl/pkg/system$]
        tasks-row:
          files: ["!$test", "**/pkg/tasks/*.go", "**/pkg/yaml11/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/model$, mctl/pkg/event$, mctl/pkg/usage$, mctl/pkg/debuglog$, mctl/pkg/remedy$, mctl/pkg/image/ref$, mctl/pkg/system$]
        model-row:
          files: ["!$test", "**/pkg/model/*.go", "**/pkg/event/*.go", "**/pkg/usage/*.go", "**/pkg/debuglog/*.go", "**/pkg/remedy/*.go", "**/pkg/image/ref/*.go", "**/pkg/system/*.go"]
          list-mode: lax
          deny: *upward
  exclusions:
    presets: [std-error-handling]
    rules:
      # An error that reaches the user ends with advice, in whole sentences.
      - {linters: [revive, staticcheck], text: "error-strings|ST1005"}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
