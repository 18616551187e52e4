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
          files: ["!**/pkg/engine/libvirt/hypervisor/**", "!**/fakevirt/**", "!**/ocitest/**", "!$test"]
          deny:
            - {pkg: github.com/digitalocean/go-libvirt, desc: only package hypervisor speaks to libvirt}
            - {pkg: libvirt.org/go/libvirtxml, desc: only package hypervisor speaks to libvirt}
        engines:
          files: ["!**/pkg/engine/libvirt/**", "!**/pkg/engine/incus/**", "!**/pkg/connect/**", "!$test"]
          deny:
            - {pkg: mctl/pkg/engine/libvirt, desc: "only package connect knows an engine; use package engine"}
            - {pkg: mctl/pkg/engine/incus, desc: "only package connect knows an engine; use package engine"}
        test-helpers:
          files: ["!**/enginetest/**", "!**/steptest/**", "!**/fakevirt/**", "!**/ocitest/**", "!$test"]
          deny:
            - {pkg: mctl/pkg/engine/enginetest, desc: it is for tests}
            - {pkg: mctl/pkg/engine/libvirt/fakevirt, desc: it is for tests}
            - {pkg: mctl/pkg/guest/guesttest, desc: it is for tests}
            - {pkg: mctl/pkg/oci/ocitest, desc: it is for tests}
            - {pkg: mctl/pkg/ssh/sshtest, desc: it is for tests}
            - {pkg: mctl/pkg/testenv, desc: it is for tests}
            - {pkg: mctl/pkg/step/steptest, desc: it is for tests}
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
