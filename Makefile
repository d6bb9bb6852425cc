PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
# The build of torch: cpu, cuda, or auto, which takes cuda only beside a GPU that can run it.
TORCH ?= auto
PIP := options=$$(docker/torch-options $(TORCH)) && $(UV) pip install --quiet $$options
INSTALL := $(PIP) --compile-bytecode --python $(BIN)/python --constraint constraints.txt

.PHONY: demo install install-light test test-lowest lint bench constraints

demo: install
	$(BIN)/tillwise demo

install: .venv/installed

# For `tillwise fit` and the Python API alone, as on a GPU host.
install-light: | $(UV)
	$(INSTALL) --group light
	$(INSTALL) --no-deps --editable .

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

# Between them, these use each library. `make test-lowest TESTS=tests` runs everything.
TESTS ?= $(addprefix tests/,cli/test_commands.py data/test_files.py data/test_s3.py data/test_sql.py \
	data/test_write.py knowledge/test_query.py models/entity_tagger/test_devices.py \
	models/slate_policy/test_environment.py models/store_forecast/network/test_gcn_lstm.py \
	models/store_forecast/test_pretrained.py orchestration/test_graph_dag.py pipeline/test_sweep.py \
	models/test_contract.py team/test_spark_typing.py)
LOWEST := build/lowest
# Tests at the lower bounds of pyproject.toml. KEEP=torch leaves that library at its pinned version.
test-lowest: | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(if $(KEEP),$(PIP) --python $(LOWEST) --constraint constraints.txt --no-deps $(KEEP))
	$(PIP) --python $(LOWEST) --resolution lowest-direct \
		--requirement pyproject.toml --extra pretrained --extra spark --extra tagger
	$(PIP) --python $(LOWEST) --editable '.[dev]'
	$(LOWEST)/bin/pytest $(TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# CASES narrows it, as in `make bench CASES=return_risk`.
bench: .venv/installed-dev build/peers/installed
	$(BIN)/python -m benchmarks $(CASES)

constraints: $(UV)
	echo "torch==2.13.0" | $(UV) pip compile --quiet --universal --all-extras --no-header --no-annotate \
		--python-version 3.11 --constraint - pyproject.toml --output-file constraints.txt

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml constraints.txt | $(UV)
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(UV)
	$(INSTALL) --editable '.[dev,pretrained,spark,tagger]'
	$(BIN)/python -m compileall -q src
	touch $@ .venv/installed

# The peers need an older pandas than ours. RecSim's own requirements bring TensorFlow, which it can do without.
build/peers/installed: benchmarks/peers/requirements.txt | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python build/peers
	$(PIP) --python build/peers --requirement $<
	$(PIP) --python build/peers --no-deps recsim==0.2.4
	touch $@

include team.mk
