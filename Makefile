# Each target makes its own virtual environment, so Python 3.11 or later and make are all that is needed.
PYTHON ?= python3

.PHONY: demo test test-oldest test-slow lint docs

demo: .venv-demo/installed
	.venv-demo/bin/nllfit fit examples/engel.csv "foodexp ~ log(income); sigma ~ log(income)" --family gamma --out engel.nllfit
	.venv-demo/bin/nllfit predict engel.nllfit examples/households.csv

test: .venv/installed
	.venv/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile

# On the oldest version of each dependency that pyproject.toml allows. Use the oldest Python too, for which they have
# wheels. Their own dependencies are the newest, which deprecate some of what they call.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest -q -W ignore::DeprecationWarning -n auto --maxprocesses 4 --dist loadfile

# The acceptance cases that .ci/run leaves out for their time.
test-slow: .venv/installed
	.venv/bin/pytest -q -p no:cacheprovider ../shared/acceptance/test_trees.py -k "flights or (automatic and not medexp)"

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

# pip cannot choose the oldest versions, but it keeps those that uv chose while it adds the tools for testing.
.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-oldest
	.venv-oldest/bin/pip install -q uv
	.venv-oldest/bin/uv pip compile -q pyproject.toml --extra dask --extra plot --extra sklearn \
		--python .venv-oldest/bin/python --resolution lowest-direct -o .venv-oldest/oldest.txt
	.venv-oldest/bin/pip install -q -c .venv-oldest/oldest.txt -e ".[test]"
	touch $@
