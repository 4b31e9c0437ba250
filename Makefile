# Downloads and build stages are kept here, outside the checkout.
export EDERA_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/edera

# The same flags everywhere, so that each dependency is compiled once.
TAGS := netgo,osusergo
export GOFLAGS := $(GOFLAGS) -trimpath -tags=$(TAGS)

LINT_VERSION := v2.15.0
LINT := $(EDERA_CACHE)/golangci-lint-$(LINT_VERSION)/golangci-lint

# Python and Node.js with their tools, from conda-forge. The SDK itself needs only httpx.
TOOL_PACKAGES := python=3.12 ruff=0.16 mypy=1.20 pytest=9 hatchling=1 httpx=0.28 nodejs=22
TOOLS := $(EDERA_CACHE)/tools-$(shell echo $(TOOL_PACKAGES) | cksum | cut -d' ' -f1)
PYTEST := PATH="$(TOOLS)/bin:$$PATH" python -m pytest -p no:cacheprovider
NPM_CLIENTS := test/api/node_modules/.package-lock.json

WITH_NODE := KEEP=$(KEEP) packaging/devnode/with-node.sh
E2E := bin/devnode run edera-e2e -test.v -test.parallel 2 $(if $(RUN),-test.run "$(RUN)")
# For use within WITH_NODE. It tests the cluster's gateway if there is one, and else the node's.
API := eval "$$(bin/devnode env)"; $(PYTEST) -v
WITH_CLUSTER := trap "bin/devnode down --kubernetes" EXIT; bin/devnode up --kubernetes; eval "$$(bin/devnode env)"

.NOTPARALLEL:
.PHONY: help demo test test-unit test-e2e test-api test-dist test-all test-kubernetes lint bench wheel dist node devnode e2e-binary proto clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: node ## Boot the dev node and run pods on it; KEEP=1 leaves it up
	@packaging/devnode/host.sh python3-httpx python3-venv
	@$(WITH_NODE) sh -ec 'bin/devnode run /usr/share/edera/examples/demo.sh $$1; eval "$$(bin/devnode env)"; \
		/usr/bin/python3 examples/agent/demo.py $$1' demo $(if $(filter-out 0,$(KEEP)),keep)

test: lint test-unit wheel test-e2e ## Lint, unit tests, and the core tests on real Xen

test-unit: $(TOOLS)/ready ## The tests that need no Xen
	go test ./...
	PYTHONPATH=sdk/python/src $(PYTEST) -q sdk/python

test-e2e: e2e-binary node $(TOOLS)/ready ## The core tests on real Xen; RUN=regexp picks among those in Go
	$(WITH_NODE) sh -ec '$(E2E) -test.short -test.timeout 60m; $(if $(RUN),,$(API) -m "not long" test/api)'

test-api: node $(NPM_CLIENTS) ## All tests of the sandbox API, on a cluster if one is up; RUN=word picks some
	$(WITH_NODE) sh -ec '$(API) -k "$(RUN)" test/api'

test-all: export TUNED = 1
test-all: export POOL = 1
test-all: lint test-unit e2e-binary node ## All tests, the long ones too, with the tuned kernel and the pool
	$(WITH_NODE) sh -ec 'bin/devnode up --suites; bin/devnode run edera-e2e -test.v -test.parallel 2 -test.timeout 8h'
	$(WITH_NODE) sh -ec 'test() { bin/devnode run edera-e2e -test.v -test.run TestPowerCut -reboot $$1; }; test before; bin/devnode reboot; test after'
	go test -v -count 1 -timeout 60m ./test/controller -programs "$$(bin/devnode programs)"
	$(MAKE) test-api test-kubernetes test-dist

test-dist: node $(TOOLS)/ready ## Build a release of HEAD in a fresh clone, and install it; it stops the node. RUN=word picks some
	bin/devnode down
	$(PYTEST) -v -k "$(RUN)" test/release

test-kubernetes: node $(NPM_CLIENTS) ## The tests that need a real kubelet; RUN=regexp picks among those in Go
	$(WITH_NODE) sh -ec '$(WITH_CLUSTER); go test -v -count 1 -timeout 90m ./test/kubernetes -cluster $(if $(RUN),-run "$(RUN)",; $(API) test/api)'

lint: devnode $(LINT) $(TOOLS)/ready ## golangci-lint, with and without libxl; ruff and mypy
	CGO_CPPFLAGS=-I$$(bin/devnode headers) $(LINT) run --build-tags $(TAGS),xen
	$(LINT) run --build-tags $(TAGS) ./hypervisor/...
	$(TOOLS)/bin/ruff check --no-cache
	$(TOOLS)/bin/ruff format --no-cache --check --quiet
	$(TOOLS)/bin/mypy --strict --python-version 3.10 --cache-dir $(EDERA_CACHE)/mypy sdk/python/src examples/agent

bench: TUNED = 1
bench: e2e-binary node $(TOOLS)/ready ## Timings on real Xen, with tables and JSON in artifacts/figures; RUN=regexp picks among those in dom0
	$(WITH_NODE) sh -ec 'bin/devnode up --peers; bin/devnode run mkdir -p /var/tmp/figures; mkdir -p artifacts; \
		bin/devnode run edera-e2e -test.run "^$$" -test.bench "$(or $(RUN),.)" -test.benchtime 1x -test.timeout 6h; \
		bin/devnode run tar -c -C /var/tmp figures | tar -x -C artifacts'
ifndef RUN
	$(WITH_NODE) sh -ec '$(API) -s -k test_deep test/api'
	go test -count 1 -timeout 60m ./test/controller -run '^$$' -bench . -benchtime 1x -programs "$$(bin/devnode programs)"
endif

wheel: $(TOOLS)/ready ## The Python SDK, in dist/
	cd sdk/python && $(TOOLS)/bin/hatchling build --target wheel --directory ../../dist

dist: devnode ## The Debian package, node image, OCI images, Helm chart and wheel, in dist/
	@packaging/devnode/host.sh fdisk mtools binutils
	rm -rf dist
	$(MAKE) wheel
	@bin/devnode dist

node: devnode ## Build the runtime and the dev node; a running node gets the new binaries. TUNED=1 adds that kernel
	@bin/devnode build $(if $(filter-out 0,$(TUNED)),--tuned)

proto: ## Regenerate the code in proto/ and sandbox/api/, and the resources' definitions
	proto/generate.sh
	sandbox/api/generate.sh

clean: ## Stop the dev node and remove what was built, but for the cache
	! test -x bin/devnode || bin/devnode down
	rm -rf bin dist artifacts test/api/node_modules

devnode:
	@packaging/devnode/host.sh
	@go build -o bin/devnode ./cmd/devnode

e2e-binary: devnode
	CGO_ENABLED=0 go test -c -ldflags '-s -w' -o bin/root/usr/bin/edera-e2e ./test/e2e
	CGO_ENABLED=0 go build -ldflags '-s -w' -o bin/root/usr/lib/edera-e2e/ ./test/probe ./test/svid

$(LINT):
	@echo "lint      compiling golangci-lint $(LINT_VERSION)" >&2
	@GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

$(TOOLS)/ready:
	@command -v micromamba >/dev/null || { echo "ruff, mypy and pytest come from conda-forge: put micromamba on PATH." >&2; exit 1; }
	@echo "tools     fetching $(TOOL_PACKAGES)" >&2
	@rm -rf $(@D)
	@MAMBA_ROOT_PREFIX=$(EDERA_CACHE)/mamba micromamba create --yes --quiet --prefix $(@D) --override-channels --channel conda-forge $(TOOL_PACKAGES)
	@touch $@

$(NPM_CLIENTS): test/api/package-lock.json $(TOOLS)/ready
	cd test/api && PATH="$(TOOLS)/bin:$$PATH" npm ci --no-audit --no-fund --ignore-scripts
