PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[demo,dev]"
	touch $@

demo: install
	$(BIN)/ssl-asr demo

# The tests' oracle for n-grams; they skip without it. Its C++ must be generated anew for this Python.
.venv/kenlm: | install
	$(BIN)/pip download --quiet --no-deps --dest .venv kenlm==0.3.0
	tar -xf .venv/kenlm-0.3.0.tar.gz -C .venv
	$(BIN)/cython --cplus -3 .venv/kenlm-0.3.0/python/kenlm.pyx
	-$(BIN)/pip install --quiet .venv/kenlm-0.3.0 && touch $@

test: install .venv/kenlm
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
