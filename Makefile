PYTHON ?= python3
VENV := .venv
PYTEST := tests/isolated $(VENV)/bin/pytest --numprocesses 2 --dist loadgroup

.PHONY: install demo test test-slow test-all lint docs

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(VENV)/bin/distcl tune digits --preset small --config lvt-original --space wide --budget 50

test: install
	$(PYTEST)

test-slow: install
	$(PYTEST) -m 'slow and not exhaustive'

test-all: install
	$(PYTEST) -m ''

docs: install
	$(VENV)/bin/mkdocs build --strict

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
