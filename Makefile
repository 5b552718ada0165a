PYTHON ?= python3
BIN := .venv/bin
AG_UI_CLIENT := 1.0.5
AG_UI_STAMP := .cache/ag-ui/.installed-$(AG_UI_CLIENT)
# Every actor is a process, and each would compile perdure anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test simulate chaos lint bench

# Once these stamps exist, only `bench` needs the network.
install: .venv/.installed .venv/.embedder .cache/a2a-0.3/.installed $(AG_UI_STAMP)

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[all,dev]'
	touch $@

# The tests' embedding model, 90 MB, goes to Hugging Face's cache. Without it, its tests are skipped.
.venv/.embedder: .venv/.installed
	-$(BIN)/python -c 'import perdure.knowledge as k; k.LocalEmbedder().embed(["ready"])' && touch $@

# The tests drive the AG-UI endpoint with its official client. Without it, they are skipped.
$(AG_UI_STAMP):
	mkdir -p $(@D)
	-npm install --prefix $(@D) --loglevel error --no-package-lock --no-audit --no-fund \
		--ignore-scripts --save-exact @ag-ui/client@$(AG_UI_CLIENT) && touch $@

# The tests' A2A 0.3 client, which cannot share an environment with the current SDK.
.cache/a2a-0.3/.installed:
	$(PYTHON) -m venv .cache/a2a-0.3
	.cache/a2a-0.3/bin/python -m pip install --quiet a2a-sdk==0.3.26
	touch $@

demo: .venv/.installed
	$(BIN)/perdure serve

# A file's tests share a runtime, so they stay in one process. A folder's do too, if kept in order.
test: simulate
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

simulate: install
	$(BIN)/python -m tests.simulation --histories 2000

chaos: install
	$(BIN)/python -m tests.chaos --faults 300
	$(BIN)/python -m tests.chaos --faults 60 --cluster

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.peers-installed
	mkdir -p .cache
	$(BIN)/python -m benchmarks --json .cache/systems.json
	$(BIN)/python -m benchmarks.scale --soak 20 --json .cache/scale.json
	$(BIN)/python -m benchmarks.plots .cache/systems.json .cache/scale.json --into .cache
	$(BIN)/python -m benchmarks.fan_out
	$(BIN)/python -m benchmarks.sandbox
	$(BIN)/python -m benchmarks.streams
	$(BIN)/python -m benchmarks.recovery
	$(BIN)/python -m benchmarks.cluster
	$(BIN)/python -m benchmarks.memory_index

.venv/.peers-installed: .venv/.installed
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@
