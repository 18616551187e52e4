version: "2"
run:
  build-tags: [realvm]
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
          files: ["!**/pkg/hypervisor/**", "!$test"]
          deny:
            - {pkg: github.com/digitalocean/go-libvirt, desc: only pkg/hypervisor speaks to libvirt}
            - {pkg: libvirt.org/go/libvirtxml, desc: only pkg/hypervisor speaks to libvirt}
        # Imports point down the table in docs/architecture.md: each rule is a row, and
        # allows the rows below it. A package that no rule allows cannot be imported, which
        # keeps the tests' helpers (fakevirt, sshtest) out of the program.
        cli:
          files: ["!$test", "**/pkg/cli/*.go"]
          list-mode: lax
          deny: &upward [{pkg: mctl/, desc: "imports point down the table in docs/architecture.md"}]
          allow: [mctl/pkg/ui$, mctl/pkg/lab$, mctl/pkg/boot$, mctl/pkg/provision$, mctl/pkg/ansible$, mctl/pkg/hook$,
            mctl/pkg/transfer$, mctl/pkg/barrier$, mctl/pkg/fabric$, mctl/pkg/guest$, mctl/pkg/hypervisor$, mctl/pkg/relay$,
            mctl/pkg/image$, mctl/pkg/state$, mctl/pkg/vagrantfile$, mctl/pkg/ssh$, mctl/pkg/yaml11$, mctl/pkg/machinefile$,
            mctl/pkg/event$, mctl/pkg/remedy$, mctl/pkg/image/ref$,
            mctl/pkg/debuglog$]
        ui:
          files: ["!$test", "**/pkg/ui/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/lab$, mctl/pkg/boot$, mctl/pkg/provision$, mctl/pkg/ansible$, mctl/pkg/hook$, mctl/pkg/transfer$,
            mctl/pkg/barrier$, mctl/pkg/fabric$, mctl/pkg/guest$, mctl/pkg/hypervisor$, mctl/pkg/relay$, mctl/pkg/image$,
            mctl/pkg/state$, mctl/pkg/vagrantfile$, mctl/pkg/ssh$, mctl/pkg/yaml11$, mctl/pkg/machinefile$, mctl/pkg/event$,
            mctl/pkg/remedy$, mctl/pkg/image/ref$,
            mctl/pkg/debuglog$]
        lab:
          files: ["!$test", "**/pkg/lab/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/boot$, mctl/pkg/provision$, mctl/pkg/ansible$, mctl/pkg/hook$, mctl/pkg/transfer$, mctl/pkg/barrier$,
            mctl/pkg/fabric$, mctl/pkg/guest$, mctl/pkg/hypervisor$, mctl/pkg/relay$, mctl/pkg/image$, mctl/pkg/state$,
            mctl/pkg/vagrantfile$, mctl/pkg/ssh$, mctl/pkg/yaml11$, mctl/pkg/machinefile$, mctl/pkg/event$, mctl/pkg/remedy$,
            mctl/pkg/image/ref$,
            mctl/pkg/debuglog$]
        boot:
          files: ["!$test", "**/pkg/boot/*.go", "**/pkg/provision/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/ansible$, mctl/pkg/hook$, mctl/pkg/transfer$, mctl/pkg/barrier$, mctl/pkg/fabric$, mctl/pkg/guest$,
            mctl/pkg/hypervisor$, mctl/pkg/relay$, mctl/pkg/image$, mctl/pkg/state$, mctl/pkg/vagrantfile$, mctl/pkg/ssh$,
            mctl/pkg/yaml11$, mctl/pkg/machinefile$, mctl/pkg/event$, mctl/pkg/remedy$, mctl/pkg/image/ref$,
            mctl/pkg/debuglog$]
        ansible:
          files: ["!$test", "**/pkg/ansible/*.go", "**/pkg/hook/*.go", "**/pkg/transfer/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/barrier$, mctl/pkg/fabric$, mctl/pkg/guest$, mctl/pkg/hypervisor$, mctl/pkg/relay$, mctl/pkg/image$,
            mctl/pkg/state$, mctl/pkg/vagrantfile$, mctl/pkg/ssh$, mctl/pkg/yaml11$, mctl/pkg/machinefile$, mctl/pkg/event$,
            mctl/pkg/remedy$, mctl/pkg/image/ref$,
            mctl/pkg/debuglog$]
        barrier:
          files: ["!$test", "**/pkg/barrier/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/fabric$, mctl/pkg/guest$, mctl/pkg/hypervisor$, mctl/pkg/relay$, mctl/pkg/image$, mctl/pkg/state$,
            mctl/pkg/vagrantfile$, mctl/pkg/ssh$, mctl/pkg/yaml11$, mctl/pkg/machinefile$, mctl/pkg/event$, mctl/pkg/remedy$,
            mctl/pkg/image/ref$,
            mctl/pkg/debuglog$]
        fabric:
          files: ["!$test", "**/pkg/fabric/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/guest$, mctl/pkg/hypervisor$, mctl/pkg/relay$, mctl/pkg/image$, mctl/pkg/state$, mctl/pkg/vagrantfile$,
            mctl/pkg/ssh$, mctl/pkg/yaml11$, mctl/pkg/machinefile$, mctl/pkg/event$, mctl/pkg/remedy$, mctl/pkg/image/ref$,
            mctl/pkg/debuglog$]
        guest:
          files: ["!$test", "**/pkg/guest/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/hypervisor$, mctl/pkg/relay$, mctl/pkg/image$, mctl/pkg/state$, mctl/pkg/vagrantfile$, mctl/pkg/ssh$,
            mctl/pkg/yaml11$, mctl/pkg/machinefile$, mctl/pkg/event$, mctl/pkg/remedy$, mctl/pkg/image/ref$,
            mctl/pkg/debuglog$]
        hypervisor:
          files: ["!$test", "**/pkg/hypervisor/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/relay$, mctl/pkg/image$, mctl/pkg/state$, mctl/pkg/vagrantfile$, mctl/pkg/ssh$, mctl/pkg/yaml11$,
            mctl/pkg/machinefile$, mctl/pkg/event$, mctl/pkg/remedy$, mctl/pkg/image/ref$,
            mctl/pkg/debuglog$]
        relay:
          files: ["!$test", "**/pkg/relay/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/image$, mctl/pkg/state$, mctl/pkg/vagrantfile$, mctl/pkg/ssh$, mctl/pkg/yaml11$, mctl/pkg/machinefile$,
            mctl/pkg/event$, mctl/pkg/remedy$, mctl/pkg/image/ref$,
            mctl/pkg/debuglog$]
        image:
          files: ["!$test", "**/pkg/image/*.go", "**/pkg/state/*.go", "**/pkg/vagrantfile/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/ssh$, mctl/pkg/yaml11$, mctl/pkg/machinefile$, mctl/pkg/event$, mctl/pkg/remedy$, mctl/pkg/image/ref$,
            mctl/pkg/debuglog$]
        ssh:
          files: ["!$test", "**/pkg/ssh/*.go", "**/pkg/yaml11/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/machinefile$, mctl/pkg/event$, mctl/pkg/remedy$, mctl/pkg/image/ref$,
            mctl/pkg/debuglog$]
        machinefile:
          files: ["!$test", "**/pkg/machinefile/*.go"]
          list-mode: lax
          deny: *upward
          allow: [mctl/pkg/event$, mctl/pkg/remedy$, mctl/pkg/image/ref$,
            mctl/pkg/debuglog$]
        event:
          files: ["!$test", "**/pkg/event/*.go", "**/pkg/remedy/*.go", "**/pkg/image/ref/*.go", "**/pkg/debuglog/*.go"]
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
