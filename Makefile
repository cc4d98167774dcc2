# Needs only Python 3.11 or later. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmarks
.PRECIOUS: .venv/with-%

demo: .venv/installed
	mkdir -p demo
	head -n 2921 src/nearkin/data/ames.csv > demo/sold.csv
	(head -n 1 src/nearkin/data/ames.csv; tail -n 10 src/nearkin/data/ames.csv) > demo/unsold.csv
	$(BIN)/nearkin fit demo/sold.csv --target Sale_Price -o demo/homes.nearkin
	$(BIN)/nearkin predict demo/homes.nearkin demo/unsold.csv

test: .venv/with-test
	$(BIN)/pytest -n auto --dist loadfile

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/with-benchmarks
	for name in $(or $(ONLY),search models tuning accuracy calibration images preparing ties commands cluster width); do \
		$(BIN)/python benchmarks/$$name.py || exit 1; \
	done

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/with-%: .venv/installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
