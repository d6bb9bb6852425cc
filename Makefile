PYTHON ?= python3
BIN := .venv/bin
# uv ignores pip's settings, and a local folder of wheels is how one gets a CPU build of torch.
UV := $(if $(PIP_FIND_LINKS),UV_FIND_LINKS="$(PIP_FIND_LINKS)") $(BIN)/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt

.PHONY: demo install test lint bench constraints

demo: install
	$(BIN)/tillwise demo

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# CASES narrows it, as in `make bench CASES=return_risk`.
bench: .venv/installed-dev build/peers/installed
	$(BIN)/python -m benchmarks $(CASES)

constraints: $(BIN)/uv
	echo "torch==2.13.0" | $(BIN)/uv pip compile --quiet --universal --all-extras --no-header --no-annotate \
		--python-version 3.11 --constraint - pyproject.toml --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[dev,pretrained,spark,tagger]'
	$(BIN)/python -m compileall -q src
	touch $@ .venv/installed

# The peers need an older pandas than ours. RecSim's own requirements bring TensorFlow, which it can do without.
build/peers/installed: benchmarks/peers/requirements.txt | $(BIN)/uv
	$(UV) venv --quiet --clear --python $(BIN)/python build/peers
	$(UV) pip install --quiet --python build/peers --requirement $<
	$(UV) pip install --quiet --python build/peers --no-deps recsim==0.2.4
	touch $@

include team.mk
