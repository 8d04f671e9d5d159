PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Tests and the demo start the project's commands by name.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo test test-install bench lint format lock

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements/dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --require-hashes --no-deps -r requirements/dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation -e .
	touch $@

demo: $(INSTALLED)
	$(BIN)/gpuhpa-sandbox demo

# The tests that need a control plane share one worker, so only one runs at a time.
test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadgroup -m "not slow"

# ROWS picks some, as in `make bench ROWS=query`.
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ROWS)

# Installs a wheel and a git checkout of HEAD elsewhere, and runs the demo from each.
test-install: $(INSTALLED)
	$(BIN)/pytest tests/cluster/test_installed.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# Needs uv.
LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header
lock:
	$(LOCK) pyproject.toml --group dev -o requirements/dev.txt
