PREFIX ?= /usr/local
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mctl-tools/bin
SCRIPTS = $(shell git ls-files -co --exclude-standard | xargs -r grep -sIlE '^(\#!/(usr/)?bin/(env )?(ba)?sh|\# shellcheck shell=)' | grep -vE '\.(go|j2|md|txtar)$$')
PYTHON = $(shell git ls-files '*.py')
EXAMPLE := bin/mctl --file machinefile.example.yaml

# Go may have to be installed first, and Debian keeps its newer ones off PATH.
WITH_GO = go=$$(hack/setup go) && PATH=$${go%/*}:$$PATH &&
# The guests are emulated unless there is KVM, so a test needs a core. One more uses the time in which others wait.
VM_TESTS = hack/rig go test -race -tags realvm -count=1 -parallel $$(($$(nproc) + 1)) -v ./cmd/mctl/e2e/vm
# What `make test` runs again on Debian 13: booting, Ansible, rootless, warm starts, snapshots,
# and the tests that need that host.
TRIXIE_SLICE = TestSevenMachinesBootSide|TestClonesOfATemplate|TestALabIsSaved|TestAHardLimit|TestLeavingAConsole|ConformWithUEFI
ON_INCUS = go test -tags realincus -count=1 -timeout 2h -p 1 -v ./cmd/mctl/e2e/incus
INCUS_TESTS = hack/incus/rig $(ON_INCUS) ./pkg/engine/incus

.PHONY: build install dist demo images check test test-unit test-vm test-trixie test-incus test-incus-vm test-host soak bench lint clean
.NOTPARALLEL:

build:
	$(WITH_GO) CGO_ENABLED=0 go build -buildvcs=auto -trimpath -o bin/mctl ./cmd/mctl

install: build
	install -D bin/mctl $(DESTDIR)$(PREFIX)/bin/mctl
	$(WITH_GO) umask 022 && CGO_ENABLED=0 go run -trimpath ./hack/dist/share $(DESTDIR)$(PREFIX)/share

dist: build
	hack/setup dist
	$(WITH_GO) PATH=$(TOOLS):$$PATH hack/dist/build

demo: build
	hack/setup run images
	hack/images/build lean
	$(EXAMPLE) up
	@printf '%s\n' '' 'Try next:' \
		'  bin/mctl status' \
		'  bin/mctl ssh web1' \
		'  bin/mctl exec -- cat /etc/motd' \
		'  bin/mctl provision' \
		'  bin/mctl destroy'

images:
	hack/setup images
	hack/images/build lean cloud

# The loop for a contributor. It installs nothing, and needs no root, image or network.
check:
	go test -short ./...

test: test-unit test-vm test-trixie test-incus

test-unit: test-setup
	$(WITH_GO) hack/rig --no-daemon go test -race -tags rig -count=1 ./...

test-vm: test-images
	$(WITH_GO) $(VM_TESTS) -timeout 60m $(TESTFLAGS)

test-trixie: test-images
	$(WITH_GO) MCTL_RIG_HOST=trixie $(VM_TESTS) -timeout 60m -run '$(TRIXIE_SLICE)' $(TESTFLAGS)

test-incus: test-setup
	hack/images/build container
	$(WITH_GO) $(INCUS_TESTS) -race $(TESTFLAGS)

test-incus-vm: test-images
	hack/images/build genericcloud
	$(WITH_GO) hack/incus/vm-rig $(ON_INCUS) -run TestAVM $(TESTFLAGS)

test-host: dist test-images
	hack/hosts/test dist/mctl_*_amd64.deb

soak: soak-images
	$(WITH_GO) hack/soak $(PARTS)

bench: build
	hack/setup test $(if $(filter no,$(MCTL_VAGRANT)),,vagrant)
	hack/images/build lean cloud container genericcloud
	hack/hosts/build incus6
	hack/rig hack/bench/run $(ROWS)
	$(WITH_GO) go test -run '^$$' -bench . ./pkg/cache

# The linter's cache holds findings by their paths, and would give one checkout those of another.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/build/lint-cache
lint:
	hack/setup lint
	$(WITH_GO) go vet -tags realvm,rig,realincus ./... && $(TOOLS)/golangci-lint run
	$(WITH_GO) export CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 && go build -o /dev/null ./cmd/mctl && \
		$(TOOLS)/golangci-lint run --tests=false --enable-only govet $$(go list -deps ./cmd/mctl | sed -n 's,^mctl/,./,p')
	shellcheck $(SCRIPTS)
	$(TOOLS)/ruff check --no-cache --extend-select ANN $(PYTHON)
	/usr/bin/mypy --cache-dir /dev/null --strict --allow-subclassing-any --ignore-missing-imports $(PYTHON)

clean:
	rm -rf bin build dist

# Nothing can be downloaded in the rig.
.PHONY: test-setup test-images soak-images
test-setup:
	hack/setup test
	$(WITH_GO) go mod download

test-images: test-setup
	hack/images/build lean lean-arm64 cloud etcd

soak-images: test-images
	hack/setup soak
	hack/images/build lean-uefi managers novirtio redis cloud-arm64 genericcloud families container cloud-container
