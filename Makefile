PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
RELEASE := 995e2da
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo quick test test-lowest lint bench

# Train A2C on snake in a new folder under runs/, and watch the result.
demo: .venv/installed
	run=runs/demo-$$(date +%Y%m%d-%H%M%S) && \
	$(BIN)/zoo train a2c snake --out $$run && \
	$(BIN)/zoo play snake --weights $$run

quick: .venv/installed
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 -m 'not slow'

test: .venv/installed
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4

# Run the tests in a new environment with the lowest versions that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --extra all \
		--output-file $(LOWEST)/lowest.txt pyproject.toml
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/lowest.txt --editable '.[dev]'
	$(LOWEST)/bin/pytest --quiet --numprocesses auto --maxprocesses 4

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Measure the main table of docs/benchmarks.md again, in about 45 minutes.
# With AGAINST=PATH it also compares the default presets with that checkout of zoo.
bench: .venv/installed .venv/peers/installed .venv/release
	$(BIN)/python benchmarks/figures.py $(if $(AGAINST),--against $(AGAINST))

# The peers get an environment of their own, as they pin other versions. RLtools needs g++.
.venv/peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv/peers
	.venv/peers/bin/python -m pip install --quiet --constraint constraints.txt torch
	.venv/peers/bin/python -m pip install --quiet --requirement benchmarks/peers.txt
	touch $@

.venv/release: | .venv/installed
	git archive --output .venv/release.tar --prefix release/ $(RELEASE)
	$(PIP) --no-deps --target $@ .venv/release.tar

# torch goes in first and alone, so that pip takes the build that it is configured for.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) torch
	$(PIP) --editable '.[dev]'
	touch $@
