PYTHON ?= python3
BIN := .venv/bin
# For each test worker: OpenMP threads that share a core wait for one another.
ONE_CORE := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 LOKY_MAX_CPU_COUNT=1

.PHONY: demo test test-light

demo: .venv/.installed
	$(BIN)/taxostack demo

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(ONE_CORE) $(BIN)/pytest --numprocesses 2 --dist worksteal

test-light: .venv/.installed-dev
	rm -rf .venv-light
	$(PYTHON) -m venv --without-pip .venv-light
	TAXOSTACK_LIGHT=1 $(BIN)/python -m pip --python .venv-light install --no-compile ".[serve]"
	$(BIN)/python -m tests.light_install .venv-light

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/.installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@ .venv/.installed
