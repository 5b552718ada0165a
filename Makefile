PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench

install: .venv/.installed

# Once this stamp exists, only `bench` needs the network.
.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[all,dev]'
	touch $@

demo: install
	$(BIN)/perdure chat

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.peers-installed
	$(BIN)/python -m benchmarks

.venv/.peers-installed: .venv/.installed
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@
