PYTHON_VERSION := $(file < .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test test-quick test-external lint generated bench

demo: .venv/installed
	$(BIN)/sassdiff demo --output reports/demo.md --output reports/demo.html

test: .venv/installed-dev
	$(BIN)/pytest -n auto --dist worksteal -m "not external"

test-quick: .venv/installed-dev
	$(BIN)/pytest -q tests/unit

# These need programs that pip cannot install. .ci/run shows how to get them.
test-external: .venv/installed-dev .tools/frameworks/installed
	$(BIN)/pytest -n auto --dist worksteal -m external

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

generated: .venv/installed-dev
	$(BIN)/python -c 'from sassdiff.report.json_reader import generate_json_schema; print(generate_json_schema(), end="")' > docs/schema.json
	UPDATE_GOLDEN=1 $(BIN)/pytest -q tests/unit/test_golden_reports.py

bench: .venv/installed-dev
	command -v sccache || test -d .tools/sccache || micromamba create -yq -p $(CURDIR)/.tools/sccache -c conda-forge sccache
	PATH="$$PATH:$(CURDIR)/.tools/sccache/bin" $(BIN)/python benchmarks/run.py $(PARTS)

# sassdiff goes in beside PyTorch, which must work. cuTile's compiler is of a toolkit that PyTorch does not allow.
.tools/frameworks/installed: tests/frameworks.txt pyproject.toml .venv/pyvenv.cfg
	$(BIN)/python -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --requirement tests/frameworks.txt --editable .
	$(@D)/bin/pip install --quiet --upgrade --no-warn-conflicts --target $(@D)/tile 'cuda-toolkit[nvcc,nvvm,tileiras]==13.5.*'
	touch $@

# If that interpreter is not installed, uv downloads it.
.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv || { \
	  python3 -m venv .tools/uv && .tools/uv/bin/pip install --quiet --constraint constraints.txt uv && \
	  .tools/uv/bin/uv venv --clear --seed --python $(PYTHON_VERSION) .venv; }

.venv/installed: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) --editable ".[dev]"
	touch $@ .venv/installed
