# Each target builds .venv first if need be. PYTHON should be 3.11 for DGL; later ones train on torch's kernel.
PYTHON ?= $(shell command -v python3.11 || command -v python3)
READY := .venv/.ready

.PHONY: setup demo test test-fast lint

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	.venv/bin/python -m compileall -q recray
	touch $@

demo: $(READY)
	.venv/bin/recray demo

test: $(READY)
	.venv/bin/python -m pytest -q

test-fast: $(READY)
	.venv/bin/python -m pytest -q -m "not slow"

lint: $(READY)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
