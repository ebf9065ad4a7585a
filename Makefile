# Each target makes the environment it needs, from Python 3.11 or newer and nothing else.
PYTHON ?= python3
BIN := .venv/bin
# pip compiles bytecode as it installs. Without that, every Ray worker starts seconds later.
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --compile \
	--constraint constraints.txt --editable
# By file, since the tests of a file share their servers. In the order of their names, since xdist
# would leave the files with the fewest tests to the end, and those are the slowest.
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

.PHONY: demo compiled test test-heavy lint docs docs-serve bench
.NOTPARALLEL:

demo: .venv/installed
	$(BIN)/rayagent demo

# Where PYTHONDONTWRITEBYTECODE is set, each of the tests' hundreds of processes would compile it.
compiled: .venv/installed-dev
	$(BIN)/python -m compileall -q rayagent

test: compiled
	$(PYTEST) --numprocesses 3 -m 'not heavy'

# Ray, Serve, the command line, a browser, a real model server, and clusters that are killed.
test-heavy: compiled
	$(PYTEST) --numprocesses 2 -m 'heavy and not alone'
	$(BIN)/pytest -m alone

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With ruff on PATH, long signatures in the API reference are wrapped.
docs: .venv/installed-dev
	PATH="$(BIN):$$PATH" zensical build --strict --clean

docs-serve: .venv/installed-dev
	PATH="$(BIN):$$PATH" zensical serve --dev-addr 127.0.0.1:8001

# The peers get an environment of their own. Pass options as ARGS='--scenarios latency'.
# They are installed with bytecode, so rayagent is compiled too.
bench: .venv-bench/installed
	.venv-bench/bin/python -m compileall -q rayagent benchmarks
	.venv-bench/bin/python -m benchmarks $(ARGS)

.venv-bench/installed: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --editable . --requirement benchmarks/requirements.txt
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
		"rayagent needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ .venv/installed
