PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: run test test-slow lint consumers soak bench

LISTEN ?= 127.0.0.1:9464
WATCH := $(BIN)/nputrace watch --settle 0.5 --chrome build/example/traces --state build/example/state

# Start the daemon and its page on the example captures, an invented lab, and build/inbox.
# The lab's 400 captures are read first, with their lines in a file. Ctrl-C stops it.
run: $(VENV)/.installed
	@rm -rf build/example && mkdir -p build/inbox
	$(BIN)/python docs/lab/invent.py build/example/lab
	$(WATCH) build/example/lab --once 2> build/example/lab.log
	$(WATCH) docs/examples build/example/lab build/inbox --listen $(LISTEN)

PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

test: $(VENV)/.tools
	$(PYTEST) -m "not slow" $(PYTEST_FLAGS)

# The tests that take seconds each, or need the components of `make consumers`.
test-slow: $(VENV)/.tools
	$(PYTEST) -m slow $(PYTEST_FLAGS)

soak: $(VENV)/.tools
	SOAK=1 $(BIN)/python -m pytest tests/daemon/test_processes.py -k "kills_and_outages or flood"

bench: $(VENV)/.tools
	$(BIN)/python -m tests.benchmarks $(ROWS)

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The real collector, viewers and profiler that some tests run against.
consumers: $(VENV)/.tools
	$(INSTALL) --requirement tests/consumers/requirements.txt \
		--requirement tests/deploy/requirements.txt
	tests/consumers/install $(VENV)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"nputrace needs Python 3.11 or newer; name one with make PYTHON=...")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	@$(BIN)/python -m compileall -q exporter
	@touch $@

$(VENV)/.tools: tests/requirements.txt $(VENV)/.installed
	$(INSTALL) --requirement $<
	@touch $@
