PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: help demo bench test lint format generate clean

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## \(.*\)/make \1 - \2/p' Makefile

demo: $(INSTALLED) ## Bring up the disaggregated example in a sandbox
	$(BIN)/grove sandbox --once examples/disaggregated.yaml

test: $(INSTALLED) ## Run all tests; pass pytest arguments in ARGS
	@# The tests start hundreds of processes, and PYTHONDONTWRITEBYTECODE would have each compile Grove.
	@$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses=2 --dist=loadfile $(ARGS)

bench: $(INSTALLED) ## Time the choice of domains on 5,000 nodes
	$(BIN)/python hack/bench_placement.py

lint: $(INSTALLED) ## Check style, types, the import rule and generated files
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python hack/generate.py --check

format: $(INSTALLED) ## Fix what ruff can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

generate: $(INSTALLED) ## Rewrite the CRDs and the reference pages from the models
	$(BIN)/python hack/generate.py

clean: ## Remove the virtual environment and the tools' caches
	rm -rf $(VENV) dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Grove needs Python 3.11 or later; name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@
