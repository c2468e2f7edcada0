# Each target sets up the environments that it needs. PYTHON must be 3.11 or later.
PYTHON ?= python3
# The newest Python that TensorFlow has wheels for.
NEWEST_PYTHON ?= python3.14
BIN = .venv/bin

.PHONY: install demo test test-more test-slow test-all test-oldest test-newest environments lint benchmark docs

install: .venv/installed

demo: .venv/installed
	$(BIN)/python -m bertkit.cli.demo

test: .venv/dev-installed
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not (real or peers or slow)"

# The other tests: on real data ($BERTKIT_DATA) and released models, against other
# libraries, and on the oldest versions of the dependencies.
test-more: test-slow test-oldest

environments: .venv/dev-installed .venv-peers/installed .venv-oldest/installed .venv-runtime/installed

test-slow: environments
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "real or peers or slow"

# `test` and `test-slow` in one run, in which they share their trained models.
test-all: environments
	$(BIN)/python -m pytest -n 2 --dist worksteal

# Of the ways to divide a batch, this keeps the one that has replicas and micro-batches together.
test-oldest: environments
	.venv-oldest/bin/python -m pytest -m "not real" tests/test_reference.py tests/smoke.py \
		tests/modeling/test_hub.py tests/data/pretraining/test_beam.py \
		tests/training/test_jax.py::test_the_originals_updates \
		$(foreach flag,num_replicas gradient_accumulation_steps skip_padding,\
			--deselect "tests/test_reference.py::test_training[--$(flag)")

test-newest: .venv-newest/installed
	.venv-newest/bin/python -m pytest tests/smoke.py tests/test_project.py -k "smoke or help"

# Measures bertkit beside its peers, and rewrites the tables of the manual.
benchmark: .venv/dev-installed .venv-benchmark/installed .venv-infinity/installed
	$(BIN)/python benchmarks/run.py

# Regenerates docs/flags.md and docs/api.md from the code.
docs: .venv/installed
	$(BIN)/python docs/make_reference.py

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy bertkit *.py benchmarks recipes docs/make_reference.py

# The link lets a notebook in any folder import bertkit.
.venv/installed: requirements.txt Makefile
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt
	mkdir -p .venv/checkout && ln -sfn ../../bertkit .venv/checkout/bertkit
	for packages in .venv/lib/*/site-packages; do echo ../../../checkout > $$packages/bertkit.pth; done
	touch $@

# Python needs neither link. They are for editors and mypy, which do not follow bertkit.__path__.
.venv/dev-installed: requirements-dev.txt .venv/installed
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	ln -sfn ../data bertkit/data && ln -sfn ../modeling bertkit/modeling
	touch $@

.venv-benchmark/installed: benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-benchmark
	.venv-benchmark/bin/python -m pip install --quiet -r $<
	touch $@

.venv-infinity/installed: benchmarks/requirements-infinity.txt
	$(PYTHON) -m venv .venv-infinity
	.venv-infinity/bin/python -m pip install --quiet -r $<
	touch $@

.venv-newest/installed: requirements.txt requirements-dev.txt
	$(NEWEST_PYTHON) -m venv .venv-newest
	.venv-newest/bin/python -m pip install --quiet -r $< -c requirements-dev.txt onnx onnxruntime ai-edge-litert
	touch $@

.venv-%/installed: tests/requirements-%.txt
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet -r $<
	touch $@
