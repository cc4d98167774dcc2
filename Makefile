# Needs only Python 3.11 or later. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin

# A quick part of the suite, for other versions of Python and of the libraries. It compiles every
# index, and uses each library.
QUICK_TESTS := tests/released tests/files tests/table/test_encoder.py tests/table/test_table.py \
	tests/cli/test_fit.py tests/cli/test_predict.py tests/models/test_protocol.py \
	tests/report/test_plots.py tests/server/test_access.py tests/test_numba_internals.py

.PHONY: test-gpu app compatibility demo test test-oldest test-newest-python test-arm lint docs benchmarks
.PRECIOUS: .venv/with-%

demo: .venv/installed
	mkdir -p demo
	head -n 2921 src/nearkin/data/ames.csv > demo/sold.csv
	(head -n 1 src/nearkin/data/ames.csv; tail -n 10 src/nearkin/data/ames.csv) > demo/unsold.csv
	$(BIN)/nearkin fit demo/sold.csv --target Sale_Price -o demo/homes.nearkin
	$(BIN)/nearkin predict demo/homes.nearkin demo/unsold.csv

app: .venv/with-serve
	$(BIN)/nearkin serve

test: .venv/with-test
	$(BIN)/pytest -n auto --dist loadfile

# The GPU's tests, on a card.
test-gpu: .venv/with-test .venv/with-gpu
	NEARKIN_TEST_GPU=1 $(BIN)/pytest tests/gpu

# The lowest version of each library that pyproject.toml allows.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest -q $(QUICK_TESTS)

test-newest-python: .venv-newest/installed
	.venv-newest/bin/pytest -q $(QUICK_TESTS)

# scikit-learn's own tests of its neighbours, from the installed package, on nearkin.neighbors.
compatibility: .venv/with-test
	PYTHONPATH=tests/neighbors $(BIN)/pytest -q -rx -c /dev/null -p no:cacheprovider -p swap_in \
		--pyargs $(addprefix sklearn.neighbors.tests.test_,neighbors graph lof neighbors_pipeline)

# The exactness tests on the Arm form of the search, under qemu. Compiling there is very slow.
test-arm: .venv/installed
	.ci/test_arm.sh $(BIN)/python -c "import nearkin.search.scan.int8_kernel as k; assert k.VARIANT_NAME == 'arm'"
	.ci/test_arm.sh $(BIN)/python -m pytest -q tests/search/test_exactness.py tests/search/test_flat.py

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual, with the API reference. Open site/index.html.
docs: .venv/with-docs
	$(BIN)/mkdocs build

benchmarks: .venv/with-benchmarks
	for name in $(or $(ONLY),search untuned first_run serial_share neighbors models tuning accuracy reasons columns embeddings calibration images preparing ties commands interfaces server cluster width); do \
		$(BIN)/python benchmarks/$$name.py || exit 1; \
	done

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# These two keep their compiled code apart, so that they can run side by side.
test-oldest: export NUMBA_CACHE_DIR = $(CURDIR)/.venv-oldest/compiled
test-newest-python: export NUMBA_CACHE_DIR = $(CURDIR)/.venv-newest/compiled

.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(PYTHON) .ci/oldest_versions.py > $(@D)/constraints.txt
	$(@D)/bin/pip install --quiet --no-compile --constraint $(@D)/constraints.txt --editable ".[test]"
	touch $@

.venv-newest/installed: pyproject.toml
	"$$(.ci/newest_python.sh)" -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-compile --editable ".[test]"
	touch $@

.venv/with-%: .venv/installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
