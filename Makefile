# Downloads and build stages are kept here, outside the checkout.
export EDERA_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/edera

# The same flags everywhere, so that each dependency is compiled once.
TAGS := netgo,osusergo
export GOFLAGS := $(GOFLAGS) -trimpath -tags=$(TAGS)

LINT_VERSION := v2.15.0
LINT := $(EDERA_CACHE)/golangci-lint-$(LINT_VERSION)/golangci-lint

WITH_NODE := KEEP=$(KEEP) packaging/devnode/with-node.sh
E2E := $(WITH_NODE) bin/devnode run edera-e2e -test.v -test.parallel 2 $(if $(RUN),-test.run '$(RUN)')

.NOTPARALLEL:
.PHONY: help demo test test-unit test-e2e test-all test-kubernetes lint bench dist node devnode e2e-binary proto clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: node ## Boot the dev node and run pods on it; KEEP=1 leaves it up
	@$(WITH_NODE) bin/devnode run /usr/share/edera/examples/demo.sh $(if $(filter-out 0,$(KEEP)),keep)

test: lint test-unit test-e2e ## Lint, unit tests, and the core tests on real Xen

test-unit: ## The tests that need nothing but Go
	go test ./...

test-e2e: e2e-binary node ## The core tests on real Xen; RUN=regexp picks some
	$(E2E) -test.short -test.timeout 60m

test-all: lint test-unit e2e-binary node ## All tests, the long ones too
	$(WITH_NODE) sh -ec 'bin/devnode up --suites; bin/devnode run edera-e2e -test.v -test.parallel 2 -test.timeout 8h'
	$(WITH_NODE) sh -ec 'test() { bin/devnode run edera-e2e -test.v -test.run TestPowerCut -reboot $$1; }; test before; bin/devnode reboot; test after'
	$(MAKE) test-kubernetes

test-kubernetes: node ## The tests that need a real kubelet
	$(WITH_NODE) sh -ec 'trap "bin/devnode down --kubernetes" EXIT; bin/devnode up --kubernetes; eval "$$(bin/devnode env)"; \
		go test -v -count 1 -timeout 60m ./test/kubernetes -cluster $(if $(RUN),-run "$(RUN)")'

lint: devnode $(LINT) ## golangci-lint, with and without libxl
	CGO_CPPFLAGS=-I$$(bin/devnode headers) $(LINT) run --build-tags $(TAGS),xen
	$(LINT) run --build-tags $(TAGS) ./hypervisor/...

bench: e2e-binary node ## Timings on real Xen
	$(WITH_NODE) bin/devnode run edera-e2e -test.run '^$$' -test.bench '$(or $(RUN),.)' -test.benchtime 1x -test.timeout 180m

dist: ## Release packages (not built yet)
	@echo 'There are no release packages yet. "make node" lays out the runtime in bin/root.' >&2; exit 1

node: devnode ## Build the runtime and the dev node; a running node gets the new binaries
	@bin/devnode build

proto: ## Regenerate the code in proto/
	proto/generate.sh

clean: ## Stop the dev node and remove what was built, but for the cache
	! test -x bin/devnode || bin/devnode down
	rm -rf bin dist artifacts

devnode:
	@packaging/devnode/host.sh
	@go build -o bin/devnode ./cmd/devnode

e2e-binary: devnode
	CGO_ENABLED=0 go test -c -ldflags '-s -w' -o bin/root/usr/bin/edera-e2e ./test/e2e
	CGO_ENABLED=0 go build -ldflags '-s -w' -o bin/root/usr/lib/edera-e2e/ ./test/probe ./test/svid

$(LINT):
	@echo "lint      compiling golangci-lint $(LINT_VERSION)" >&2
	@GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
