# Each target makes .venv and installs what it needs. Pass flags as FLAGS="--method=none".
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: train ops test lint docs reference trials

train: .venv/installed
	$(BIN)/python experiment.py --mode=train --level_name=sequential $(FLAGS)

# A run compiles the C++ ops when it first needs them. This does it now, and fails if one cannot be.
ops: .venv/installed
	$(BIN)/python -m scalable_agent_v2.machine.ops

# The tests start hundreds of processes, which may not be allowed to write bytecode themselves.
test: .venv/installed-for-tests
	$(BIN)/python -m compileall -q scalable_agent_v2 dynamic_batching flags tests
	$(BIN)/python -m pytest --quiet --numprocesses=logical --maxprocesses=4 --dist=worksteal -rs $(FLAGS)

# It first installs every engine as a user would: in a new environment, with no constraints.
trials: .venv/installed-for-tests
	$(PYTHON) -m venv --clear build/unconstrained
	build/unconstrained/bin/pip install --quiet '.[all]'
	build/unconstrained/bin/pip check
	rm -r build/unconstrained
	$(INSTALL) --editable '.[all]'
	$(BIN)/python -m pytest --verbose -m slow -rs $(FLAGS)

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-for-tests
	$(BIN)/mkdocs build --strict

# Rewrites docs/reference/ from the code, and the league's tables from its stored rows.
reference: .venv/installed-for-tests
	$(BIN)/python -m docs.tools.reference
	$(BIN)/python -m docs.tools.league

.venv/installed: pyproject.toml setup.py constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "This needs Python 3.11 or newer: make PYTHON=python3.12")'
	@echo "Installing into .venv. The first time takes a few minutes."
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

# tf-agents pins versions that break beside today's TensorFlow, but works without them.
.venv/installed-for-tests: .venv/installed
	$(INSTALL) --editable '.[atari,doom,minigrid,dev]'
	$(INSTALL) --no-deps tf-agents gin-config gym gym-notices
	touch $@
