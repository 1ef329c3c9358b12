PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo explore test test-full lint bench

demo: .venv/installed
	$(BIN)/python -m studies slowdown escape --quick

explore: .venv/installed
	$(BIN)/flowlab explore $(FILE)

# Without Chromium, the tests that need a browser are skipped, and the summary says so.
test: .venv/installed
	$(BIN)/python -m pytest -q -rs -n 2 --dist worksteal

# Every study at its full size, and their report. It takes too long for CI.
test-full: .venv/installed
	$(BIN)/python -m pytest -q tests/studies -m full_size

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
