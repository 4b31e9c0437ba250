# Downloads and build stages are kept here, outside the checkout.
export EDERA_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/edera

# packaging/node/lib.sh has the same flags, so that each dependency is compiled once.
# The programs are stripped, so the compiler need not spend time on debugging data.
TAGS := netgo,osusergo
export GOFLAGS := $(GOFLAGS) -trimpath -tags=$(TAGS) -gcflags=all=-dwarf=false

# The compiler and the linters are quicker if they collect garbage less often. Tests keep Go's defaults.
devnode unit-objects lint: export GOGC := 400
devnode unit-objects lint: export GOMEMLIMIT := 4GiB

COMMA := ,

# The linters, Python and Node.js, from conda-forge. The SDK itself needs only httpx.
TOOL_PACKAGES := golangci-lint=2.12 python=3.12 ruff=0.16 mypy=1.20 pytest=9 hatchling=1 httpx=0.28 nodejs=22
TOOLS := $(EDERA_CACHE)/tools-$(shell echo $(TOOL_PACKAGES) | cksum | cut -d' ' -f1)
PYTEST := env PATH="$(TOOLS)/bin:$$PATH" python -m pytest -p no:cacheprovider
NEED_MICROMAMBA := command -v micromamba >/dev/null || \
	{ echo "micromamba is not on PATH. The tests need it to fetch the linters, Python and Node.js from conda-forge." >&2; exit 1; }
NPM_CLIENTS := test/api/node_modules/.package-lock.json
NPM_CONSOLE := sandbox/console/node_modules/.package-lock.json
WITH_TOOLS := env PATH="$(TOOLS)/bin:$$PATH"

# No target follows the caller's environment to a cluster or a gateway. Those of the dev node come
# from "bin/devnode env". Downloads may still use a proxy, but requests to loopback never do.
unexport $(filter-out EDERA_CACHE,$(filter EDERA_% E2B_% HELM_KUBE% KUBERNETES_%,$(.VARIABLES)))
override export KUBECONFIG := /dev/null
override export no_proxy := $(or $(no_proxy),$(NO_PROXY))
ifneq ($(no_proxy),*)
override no_proxy := 127.0.0.1,localhost$(if $(no_proxy),$(COMMA)$(no_proxy))
endif
override export NO_PROXY := $(no_proxy)
WITHOUT_PROXY := env $(addprefix -u ,http_proxy https_proxy all_proxy no_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY)

# These reach their commands in the environment, so neither make nor a shell interprets their text.
override export RUN := $(value RUN)
override export PART := $(value PART)
override export BASE := $(value BASE)

WITH_NODE := KEEP=$(KEEP) packaging/devnode/with-node.sh
# "bin/parts go" and "bin/parts pytest" fail if the command after them has run no test.
E2E := bin/parts go bin/devnode run edera-e2e -test.v -test.parallel 2
API := bin/parts pytest $(PYTEST) -v
WITH_CLUSTER := trap "bin/devnode down --kubernetes" EXIT; bin/devnode up --kubernetes

# The unit tests make filesystems, links and firewall rules with these Debian packages.
UNIT_PACKAGES := xfsprogs e2fsprogs nftables iptables iproute2
# Here a test that lacks root or a program fails, where a plain "go test" skips it.
# "make lint" runs vet, which would otherwise analyze each dependency once more.
# By default the race detector would make each program sleep for a second when it exits.
# In Go 1.26 it can crash if two timers of a synctest bubble fire at once, which one CPU rules out.
UNIT := env EDERA_HOST_TESTS=required GORACE=atexit_sleep_ms=0 go test -race -cpu 1 -vet=off -exec '$(WITHOUT_PROXY)'
# These packages run the shim's core, so their coverage of it is added up.
IN_PROCESS := /(shim/(zone|pod)|test/inprocess)(/|$$)
# "make test" runs these without the race detector, and "make test-unit" with it. For the detector, the controller
# needs a second build of Kubernetes' clients, and the model takes five times as long.
test: export WITHOUT_RACE := sandbox/controller test/model
# This leaves out what would be compiled with -race only to run nothing.
WITH_UNIT_TESTS = go list -e -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | \
	grep -v $(patsubst %,-e '/%$$',test/e2e test/controller $(WITHOUT_RACE))

ifndef SIDE_BY_SIDE
.NOTPARALLEL:
endif
.PHONY: help demo test test-unit test-e2e test-api test-interpreter test-dist test-all test-parts test-kubernetes lint bench bench-disk wheel dist node proto clean
.PHONY: console test-console browser devnode e2e-binary parts-binary tools api-clients cluster-programs prepare micromamba unit-objects

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: node ## Boot the dev node and run pods on it; KEEP=1 leaves it up
	@packaging/devnode/host.sh python3-httpx python3-venv
	@$(WITH_NODE) sh -ec 'examples=/usr/share/edera/examples; eval "$$(bin/devnode env)"; \
		bin/devnode run $$examples/demo.sh $$1; bin/devnode run $$examples/standby.sh on; \
		/usr/bin/python3 examples/agent/demo.py $$1; \
		if [ -n "$$1" ]; then echo "The console is at $$EDERA_API_URL/console/#key=$$EDERA_API_KEY"; \
		else bin/devnode run $$examples/standby.sh off; fi' demo $(if $(filter-out 0,$(KEEP)),keep)

test: prepare lint test-unit test-console wheel test-e2e ## Lint, unit tests, the console in a browser, and the core tests on real Xen

test-unit: parts-binary $(TOOLS)/ready ## The tests that need no Xen, with the race detector; RUN=regexp picks among those in Go
	@packaging/devnode/host.sh $(UNIT_PACKAGES)
ifeq ($(RUN),)
	$(UNIT) $$($(WITH_UNIT_TESTS) | grep -Ev '$(IN_PROCESS)')
	$(if $(WITHOUT_RACE),$(UNIT) -race=false $(addprefix ./,$(WITHOUT_RACE)))
	$(UNIT) -coverpkg ./shim/zone,./shim/pod -coverprofile bin/coverage.out \
		./shim/zone ./shim/pod $$($(WITH_UNIT_TESTS) | grep -E '$(IN_PROCESS)')
	@awk -f test/coverage.awk bin/coverage.out
	PYTHONPATH=sdk/python/src $(WITHOUT_PROXY) $(PYTEST) -q sdk/python test/isolation
	PYTHONPATH=templates/interpreter PYTHONDONTWRITEBYTECODE=1 $(PYTEST) -q templates/interpreter/tests/unit
else
	bin/parts go $(UNIT) -v -run "$$RUN" $$($(WITH_UNIT_TESTS))
endif

test-console: browser ## The console in Chromium, against a gateway with a fake node
	$(WITH_TOOLS) $(WITHOUT_PROXY) go test -count 1 -vet=off -v ./test/console -browser

test-e2e: parts-binary e2e-binary node $(TOOLS)/ready ## The core tests on real Xen; RUN=regexp picks among all in Go, long ones too
ifeq ($(RUN),)
	$(WITH_NODE) sh -ec '$(E2E) -test.short -test.timeout 60m; $(API) -m "not long" test/api'
else
	$(WITH_NODE) sh -ec 'bin/devnode up --suites; $(E2E) -test.timeout 8h -test.run "$$RUN"'
endif

test-api: parts-binary node api-clients ## All tests of the sandbox API, on the dev cluster if it is up; RUN=word picks some
	$(WITH_NODE) sh -ec '$(API) -k "$$RUN" test/api'

test-interpreter: parts-binary devnode $(TOOLS)/ready ## The code interpreter with real kernels, without Xen; RUN=word picks some
	export INTERPRETER_ROOT="$$(bin/devnode interpreter)"; $(API) -k "$$RUN" templates/interpreter/tests/kernels

test-all: export TUNED ?= 1
test-all: export POOL ?= 1
test-all: parts-binary devnode ## All tests, in parts; PART="a b" picks some, and FORCE=1 repeats those that have passed
	@TOOLS="$(TOOLS)" bin/parts run

test-parts: parts-binary ## List the parts of test-all
	@bin/parts list

test-dist: parts-binary node $(TOOLS)/ready ## Build a release of HEAD in a fresh clone, and install it; it stops the node. RUN=word picks some
	bin/devnode down
	$(API) -k "$$RUN" test/release

test-kubernetes: parts-binary node api-clients ## The tests that need a real kubelet; RUN=regexp picks among those in Go
	$(WITH_NODE) sh -ec '$(WITH_CLUSTER); \
		bin/parts go go test -v -count 1 -timeout 90m -run "$$RUN" ./test/kubernetes -cluster; $(if $(RUN),,$(API) test/api)'

# The interpreter's libraries are only in its image, so mypy knows nothing of their types.
WITHOUT_LIBRARIES := --ignore-missing-imports --allow-subclassing-any

# The linters' caches and cgo's cached output name sources by absolute path, so no two checkouts
# may share them. The former are kept in the checkout, and the latter has the checkout in its flags.
lint: override export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/cache/golangci-lint
lint: override export MYPY_CACHE_DIR := $(CURDIR)/bin/cache/mypy
lint: devnode $(TOOLS)/ready $(NPM_CONSOLE) ## golangci-lint, with and without libxl; ruff and mypy; ESLint and tsc
	CGO_CPPFLAGS="-I$$(bin/devnode headers) '-I$(CURDIR)'" $(TOOLS)/bin/golangci-lint run --build-tags $(TAGS),xen
	$(TOOLS)/bin/golangci-lint run --build-tags $(TAGS) ./hypervisor/...
	$(TOOLS)/bin/ruff check --no-cache
	$(TOOLS)/bin/ruff format --no-cache --check --quiet
	$(TOOLS)/bin/mypy --strict --python-version 3.10 sdk/python/src examples/agent examples/search/*.py
	$(TOOLS)/bin/mypy --strict --python-version 3.13 $(WITHOUT_LIBRARIES) templates/interpreter/edera_interpreter
	$(WITH_TOOLS) npm --prefix sandbox/console run --silent lint

bench: TUNED = 1
bench: parts-binary e2e-binary node browser ## Timings on real Xen, with tables and JSON in artifacts/figures; RUN=regexp picks among those in dom0
	$(WITH_NODE) sh -ec 'bin/devnode up --peers; bin/devnode run mkdir -p /var/tmp/figures; mkdir -p artifacts; \
		bin/parts go bin/devnode run edera-e2e -test.run "^$$" -test.bench "$${RUN:-.}" -test.benchtime 1x -test.timeout 6h; \
		bin/devnode run tar -c -C /var/tmp figures | tar -x -C artifacts'
ifeq ($(RUN),)
	$(WITH_NODE) sh -ec '$(API) -s -k test_deep test/api'
	go test -count 1 -timeout 60m ./test/controller -run '^$$' -bench . -benchtime 1x -programs "$$(bin/devnode programs)"
	$(WITH_TOOLS) $(WITHOUT_PROXY) go test -count 1 -vet=off -v ./test/console -run '^$$' -bench . -benchtime 1x -browser
endif

bench-disk: parts-binary e2e-binary node ## Reading and writing in a zone, beside a zone of the commit BASE
	$(WITH_NODE) sh -ec 'packaging/devnode/baseline.sh "$$BASE"; \
		bin/parts go bin/devnode run edera-e2e -test.run "^$$" -test.bench Disk -test.benchtime 1x -baseline /var/tmp/baseline'

wheel: $(TOOLS)/ready ## The Python SDK, in dist/
	cd sdk/python && $(TOOLS)/bin/hatchling build --target wheel --directory ../../dist

dist: devnode ## The Debian package, node image, OCI images, Helm chart and wheel, in dist/
	@packaging/devnode/host.sh fdisk mtools binutils
	rm -rf dist
	$(MAKE) wheel
	@bin/devnode dist

node: devnode ## Build the runtime and the dev node; a running node gets the new binaries. TUNED=1 adds that kernel
	@MAKEFLAGS= bin/devnode build $(if $(filter-out 0,$(TUNED)),--tuned)

console: $(NPM_CONSOLE) ## Bundle the console's source into sandbox/console/dist
	$(WITH_TOOLS) npm --prefix sandbox/console run --silent build

proto: ## Regenerate the code in proto/ and sandbox/api/, and the resources' definitions
	proto/generate.sh
	sandbox/api/generate.sh

clean: ## Stop the dev node and remove what was built, except the cache
	! test -x bin/devnode || bin/devnode down
	rm -rf bin dist artifacts test/api/node_modules sandbox/console/node_modules

# A build from cold often waits for a download or for one thread, so these three run side by side.
prepare: micromamba
	@packaging/devnode/host.sh $(UNIT_PACKAGES)
	@$(MAKE) --no-print-directory -j3 SIDE_BY_SIDE=1 node tools unit-objects

# This compiles the unit tests into Go's cache, with the CPU time that the node's build leaves.
unit-objects:
	@nice -n 19 go list -race -test -export $$($(WITH_UNIT_TESTS)) >/dev/null

micromamba:
	@$(NEED_MICROMAMBA)

tools: $(TOOLS)/ready
	@:

api-clients: $(NPM_CLIENTS) browser
	@:

browser: $(NPM_CONSOLE)
	@packaging/devnode/host.sh chromium fonts-dejavu-core

cluster-programs: devnode
	@bin/devnode programs >/dev/null

parts-binary:
	@go build -o bin/parts ./test/parts

devnode:
	@packaging/devnode/host.sh
	@go build -o bin/devnode ./cmd/devnode

e2e-binary: devnode
	CGO_ENABLED=1 CGO_CPPFLAGS=-I$$(bin/devnode headers) \
		go test -c -tags $(TAGS),xen -ldflags '-s -w' -o bin/root/usr/bin/edera-e2e ./test/e2e
	CGO_ENABLED=0 go build -ldflags '-s -w' -o bin/root/usr/lib/edera-e2e/ ./test/probe ./test/svid

$(TOOLS)/ready:
	@$(NEED_MICROMAMBA)
	@echo "tools     fetching $(TOOL_PACKAGES)" >&2
	@rm -rf $(@D)
	@MAMBA_ROOT_PREFIX=$(EDERA_CACHE)/mamba micromamba create --yes --quiet --prefix $(@D) --override-channels --channel conda-forge $(TOOL_PACKAGES)
	@touch $@

%/node_modules/.package-lock.json: %/package-lock.json $(TOOLS)/ready
	cd $* && $(WITH_TOOLS) npm ci --no-audit --no-fund --ignore-scripts
