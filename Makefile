PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: run test lint benchmark figures

run: .venv/installed
	$(BIN)/python -m sims.asymmetry_sweep $(FLAGS)

test: .venv/installed-all
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal $(FLAGS)

lint: .venv/installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed-all
	for name in engine commands predictions audit scale; do $(BIN)/python -m benchmarks.$$name || exit; done

# The manual's figures and tables are copies of what the paper command writes.
figures: .venv/installed
	$(BIN)/python -m sims.paper $(FLAGS) --out results/paper
	for figure in results/paper/*/figure.png; do \
		cp $$figure docs/figures/$$(basename $$(dirname $$figure)).png; done
	cp results/paper/claims/claims.md docs/claims.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-all: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[all]"
	touch $@ .venv/installed
