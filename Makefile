PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
TOOL := $(BIN)/python hack/tools.py
INSTALLED := $(VENV)/.installed

.PHONY: help demo test test-fast test-node kind-e2e rehearse-image lint format generate clean
.PHONY: chaos chaos-memory
.PHONY: bench bench-placement bench-commands bench-evictions bench-failover bench-tenants

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## \(.*\)/make \1 - \2/p' Makefile

demo: $(INSTALLED) ## Bring up the disaggregated example in a sandbox
	$(BIN)/grove sandbox --once examples/disaggregated.yaml

test: $(INSTALLED) ## Run all tests; pass pytest arguments in ARGS
	@# The tests start hundreds of processes, and PYTHONDONTWRITEBYTECODE would have each compile Grove.
	@$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses=3 --dist=loadfile --no-loadscope-reorder $(ARGS)

test-fast: $(INSTALLED) ## Run the tests that need no cluster
	@$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses=2 --dist=worksteal -m 'not control_plane' $(ARGS)

test-node: $(INSTALLED) ## Test on a real kubelet with containerd and CoreDNS; needs root
	@$(BIN)/python -m compileall -q src
	$(BIN)/python -m hack.node --numprocesses=8 --dist=loadfile $(ARGS)

kind-e2e: $(INSTALLED) ## Build the image, install it in kind, and test on real nodes
	hack/kind-up.sh
	GROVE_TEST_CLUSTER=$(CURDIR)/.kind.kubeconfig $(BIN)/pytest -m real_nodes tests/e2e $(ARGS)

rehearse-image: $(INSTALLED) ## Carry out the Dockerfile's steps with no container engine
	$(BIN)/python hack/rehearse_image.py

chaos: $(INSTALLED) ## Fuzz, and inject faults in memory and on the sandbox; or name schedules in ARGS
	$(BIN)/python -m compileall -q src
	$(if $(ARGS),,GROVE_FUZZ_EFFORT=20 $(BIN)/pytest tests/fuzz)
	$(if $(ARGS),,$(BIN)/python -m tests.chaos.memory)
	$(BIN)/python -m tests.chaos $(ARGS)

chaos-memory: $(INSTALLED) ## Inject faults in memory only; see ARGS=--help
	$(BIN)/python -m tests.chaos.memory $(ARGS)

bench: $(INSTALLED) ## Measure Grove at 1,000 and 10,000 pods, and Go Grove if GO_GROVE_ASSETS is set; see ARGS=--help
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m hack.bench.scale $(ARGS)

bench-placement: $(INSTALLED) ## Time the choice of domains on 5,000 nodes
	$(BIN)/python -m hack.bench.placement

bench-commands: $(INSTALLED) ## Time the grove command on 5,000 pods
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m hack.bench.commands

bench-evictions: $(INSTALLED) ## Measure the CPU time of an eviction's admission at 10,000 pods
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m hack.bench.evictions $(ARGS)

bench-failover: $(INSTALLED) ## Time a change of leader, and count the requests that fail
	$(BIN)/python -m hack.bench.failover

bench-tenants: $(INSTALLED) ## Measure what the largest sets cost other tenants
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m hack.bench.tenants

lint: $(INSTALLED) ## Check style, types, the import rule, generated files, the chart and scripts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python hack/generate.py --check
	$(TOOL) helm lint --strict --quiet manifests/chart
	$(TOOL) shellcheck .ci/run hack/kind-up.sh
	$(TOOL) actionlint -shellcheck= .github/workflows/*.yaml

format: $(INSTALLED) ## Fix what ruff can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

generate: $(INSTALLED) ## Rewrite what comes from the code: CRDs, parts of the chart, references
	$(BIN)/python hack/generate.py

clean: ## Remove the virtual environment and the tools' caches
	rm -rf $(VENV) dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Grove needs Python 3.11 or later; name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@
