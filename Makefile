PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo explore test lint bench

demo: .venv/installed
	$(BIN)/python -m studies escape slowdown --quick

explore: .venv/installed
	$(BIN)/flowlab explore $(FILE)

# Without Chromium, the tests that need a browser are skipped, and the summary says so.
test: .venv/installed
	$(BIN)/python -m pytest -q -rs -n 2 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# numbalsoda is built from source, and needs gfortran.
bench: .venv/installed
	$(BIN)/python -m pip install --quiet --only-binary heyoka,scikit-sundae --editable ".[bench]"
	$(BIN)/python benchmarks/speed.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@
