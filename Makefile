PYTHON ?= python3
BIN := .venv/bin
# Tests check our metrics against it. Its own requirements would hold scikit-learn back.
REFERENCES := scikit-survival==0.28.0

.PHONY: demo test install lint wheel pins

demo: install  ## Trains on a simulated hospital, and prints where the report is.
	$(BIN)/train_medcas

test: .venv/dev-installed
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile --no-loadscope-reorder

install: .venv/installed

lint: .venv/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

wheel: .venv/dev-installed
	$(BIN)/python -m build --wheel

pins: .venv/dev-installed  ## Rewrites constraints.txt with the latest release of each dependency.
	$(BIN)/uv pip compile pyproject.toml --extra=dev --universal --python-version=3.14 --upgrade \
		--no-header --no-annotate --quiet --output-file=constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "medcas needs Python 3.14: make PYTHON=python3.14")'
	$(PYTHON) -m venv .venv

.venv/wheels: | $(BIN)/python
	PIP_CONSTRAINT=constraints.txt $(BIN)/python -m notes_baseline.install_gensim $@

.venv/installed: pyproject.toml constraints.txt | .venv/wheels
	$(BIN)/python -m pip install --quiet --constraint=constraints.txt --editable='.[topics]'
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | .venv/wheels
	$(BIN)/python -m pip install --quiet --constraint=constraints.txt uv
	$(BIN)/uv pip install --quiet --python=$(BIN)/python --constraint=constraints.txt --editable='.[dev]'
	$(BIN)/uv pip install --quiet --python=$(BIN)/python --no-deps $(REFERENCES)
	@touch $@ .venv/installed
