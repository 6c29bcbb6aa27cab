PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: train test test-slow lint setup

train: $(READY)  ## the main job; add flags with ARGS="--seed 2"
	$(BIN)/python run/run_hrl.py AntMaze --alg SAC $(ARGS)

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal

test-slow: $(READY)  ## the longer learning tests
	$(BIN)/pytest -q -n 2 -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

setup: $(READY)

$(READY): pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt torch
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[traffic,ray,export,dev]"
	touch $@
