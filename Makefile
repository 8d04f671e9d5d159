PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Tests and the demo start the project's commands by name.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo test test-faults test-install test-node test-training fuzz bench
.PHONY: lint format generate lock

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

# Both write their reports to build/experiment.
.PHONY: experiment cross-check
experiment: $(INSTALLED)
	$(BIN)/gpuhpa-sandbox experiment sandbox/scenarios/*.yaml

cross-check: $(INSTALLED)
	$(BIN)/gpuhpa-sandbox cross-check

# Installs a wheel and a git checkout of HEAD elsewhere, and runs the demo from each.
test-install: $(INSTALLED)
	$(BIN)/pytest tests/cluster/test_installed.py

# The image and the chart on a real kubelet. Skipped, with the reason, without root or containers.
test-node: $(INSTALLED)
	PATH="$$PATH:/usr/sbin:/sbin" $(BIN)/pytest -v tests/node

# The example's script under the real torchrun, and giving way with the default timings.
test-training: $(INSTALLED) .venv-torch/bin/torchrun
	$(BIN)/pytest -m slow tests/torchrun tests/cluster/test_training_default_timings.py

.venv-torch/bin/torchrun:
	$(PYTHON) -m venv .venv-torch
	.venv-torch/bin/python -m pip install --quiet torch==2.13.0

# Kills, freezes and cuts off each part under a steady HPA.
test-faults: $(INSTALLED)
	$(BIN)/pytest -m fault

FUZZ_SECONDS ?= 180
PARSERS ?= selector quantity device_id cgroup frame response
fuzz: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --require-hashes -r requirements/fuzz.txt
	for parser in $(PARSERS); do \
		$(BIN)/python -m tests.fuzz $$parser -max_total_time=$(FUZZ_SECONDS) || exit; \
	done

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --explicit-package-bases deploy/generate
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# The plain manifests, the sandbox's RBAC and the dashboards. `make test` checks that they are current.
generate: $(INSTALLED)
	$(BIN)/python -m deploy.generate

# Needs uv.
LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header
# The image gets the versions that the tests ran with. Only the sandbox uses py-rattler.
LOCK_IMAGE := $(LOCK) --no-annotate --constraints requirements/dev.txt
lock:
	$(LOCK) pyproject.toml --group dev -o requirements/dev.txt
	$(LOCK_IMAGE) pyproject.toml --no-emit-package py-rattler -o requirements/runtime.txt
	echo hatchling | $(LOCK_IMAGE) - -o requirements/build.txt
	$(LOCK) --no-annotate --group fuzz -o requirements/fuzz.txt
