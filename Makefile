PYTHON ?= python3
BIN := .venv/bin
# For each test worker: OpenMP threads that share a core wait for one another.
ONE_CORE := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 LOKY_MAX_CPU_COUNT=1

.PHONY: demo light test test-light

demo: .venv/.installed
	$(BIN)/taxostack demo

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(ONE_CORE) $(BIN)/pytest --numprocesses 2 --dist worksteal

# It then drops the libraries' own tests, Arrow's headers, and network clients.
light:
	$(PYTHON) -m venv --clear --without-pip .venv-light
	TAXOSTACK_LIGHT=1 $(PYTHON) -m pip --python .venv-light install --no-compile ".[serve]"
	cd .venv-light/lib/python*/site-packages && find . -type d -name tests -prune -exec rm -r {} + \
		&& rm -rf pyarrow/include pyarrow/libarrow_flight* pyarrow/libarrow_azure* \
		pyarrow/libarrow_gcs* pyarrow/libarrow_s3* hf_xet*

test-light: light .venv/.installed-dev
	$(BIN)/python -m tests.light_install .venv-light

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/.installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@ .venv/.installed
