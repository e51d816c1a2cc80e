# Each target makes its own virtual environment, so Python 3.11 or later and make are all that is needed.
PYTHON ?= python3

.PHONY: demo test lint docs

demo: .venv-demo/installed
	.venv-demo/bin/nllfit fit examples/engel.csv "foodexp ~ log(income); sigma ~ log(income)" --family gamma --out engel.nllfit
	.venv-demo/bin/nllfit predict engel.nllfit examples/households.csv

test: .venv/installed
	.venv/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

docs: .venv/installed
	.venv/bin/mkdocs build --strict

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -e .
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e ".[test,lint]"
	touch $@
