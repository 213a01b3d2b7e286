PYTHON ?= python$(file < .python-version)
BIN := .venv/bin

.PHONY: install demo test test-long test-faults fuzz lint bench

install: .venv/installed .venv/spark-classes .venv/ocr-program

.venv/installed: .python-version pyproject.toml package.json constraints.txt scripts/install-java
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	scripts/install-java .venv
	touch $@

.venv/spark-classes: .venv/installed scripts/archive-spark-classes
	scripts/archive-spark-classes $(BIN)/python
	touch $@

.venv/ocr-program: .venv/installed scripts/install-tesseract
	scripts/install-tesseract .venv
	touch $@

.venv/s3-server: .venv/installed scripts/install-s3-server
	scripts/install-s3-server .venv
	touch $@

demo: install
	$(BIN)/broadsheet demo --workspace demo

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint install .venv/s3-server
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m 'not long and not faults'

test-long: install .venv/s3-server
	$(BIN)/pytest -m long

test-faults: install .venv/s3-server
	$(BIN)/pytest -k 'test_worker_faults or test_a_fault_does_not_change_the_result'

bench: install .venv/s3-server
	$(BIN)/python -m benchmarks.commands

fuzz: install
	BROADSHEET_FUZZ=20000 $(BIN)/pytest tests/broadsheet/test_parser_properties.py
