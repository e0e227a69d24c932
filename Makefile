PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

PYTEST := pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: run test test-quick test-slow test-floors test-newest lint benchmark figures

run: .venv/installed
	$(BIN)/python -m sims.asymmetry_sweep $(FLAGS)

test: .venv/installed-all
	$(BIN)/$(PYTEST) $(FLAGS)

# The half that fixes models, and the released names and flags.
test-quick: .venv/installed-all
	$(BIN)/$(PYTEST) tests/fixing tests/released/test_surface.py $(FLAGS)

test-slow: .venv/installed-all
	XLA_FLAGS= $(BIN)/$(PYTEST) -m slow $(FLAGS)

# With the oldest versions that pyproject.toml allows, which their own newer dependencies find
# outdated; and then with the newest.
test-floors:
	$(PYTHON) -m venv --clear .venv-floors
	sed -nE 's/^(    |(backbone|cluster) = \[)"([a-z0-9-]+)[][a-z]*>=([0-9.]+)".*/\3==\4/p' pyproject.toml \
		> .venv-floors/floors.txt
	.venv-floors/bin/python -m pip install --quiet -c .venv-floors/floors.txt \
		--editable ".[backbone,cluster]" hypothesis pytest pytest-xdist
	.venv-floors/bin/$(PYTEST) -W ignore::DeprecationWarning -W ignore::pytest.PytestWarning $(FLAGS)

test-newest:
	$(PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/python -m pip install --quiet --editable ".[all]"
	.venv-newest/bin/$(PYTEST) $(FLAGS)

lint: .venv/installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The rows for fairlearn and QuaPy appear if those are installed; we ran 0.15.0 and 0.2.3.
benchmark: .venv/installed-all
	for name in engine rules networks counts mixtures commands planning scale predictions theory_speed \
		dynamics any_data escape audit files matching few_labels harm causes units groups labels shift; do \
		$(BIN)/python -m benchmarks.$$name || exit; done

# The manual's figures and tables are copies of what the paper command writes.
figures: .venv/installed-all
	$(BIN)/python -m sims.paper $(FLAGS) --out results/paper
	$(BIN)/python -m sims.phase_diagram --rule sgd --out results/paper/phase_diagram_sgd
	$(BIN)/python -m sims.deep_experts --backbone microsoft/resnet-50 --download \
		--out results/paper/backbone
	$(BIN)/python -m benchmarks.manual results/paper

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-all: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[all]"
	touch $@ .venv/installed
