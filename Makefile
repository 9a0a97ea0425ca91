PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet
unexport PYTHONDONTWRITEBYTECODE # Modules are compiled when first used, which is far fewer.

.PHONY: install demo test lint pytest test-unit test-install schemas

install: .venv/.installed

# uv installs several times as fast as pip, and two environments share its files.
$(BIN)/uv:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --python .venv --constraint constraints.txt --editable .
	touch $@

.venv/.developer: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --python .venv --constraint constraints.txt --editable '.[dev]'
	# Compiles the large libraries once, before the tests' processes race to.
	$(BIN)/python -c 'import librosa.feature.spectral, asc_pipeline.flows.experiment' & \
	$(BIN)/python -c 'import torch._dynamo'; wait
	touch .venv/.installed $@

demo: .venv/.installed
	$(BIN)/asc demo

test: lint pytest

lint: .venv/.developer
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

pytest: .venv/.developer
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

test-unit: .venv/.developer
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/unit

# As a user installs it, with no constraints file
test-install: | $(BIN)/uv
	$(PYTHON) -m venv --clear --without-pip .venv-plain
	$(INSTALL) --python .venv-plain --reinstall-package asc-pipeline .
	.venv-plain/bin/python -P tests/installed.py

schemas: .venv/.installed
	$(BIN)/python -m asc_pipeline.cli.json_schemas schemas
