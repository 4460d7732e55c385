PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Only what is imported gets compiled, and it must be kept, or each process compiles PyTorch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-long test-oldest lint

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e ".[dev]"
	$(BIN)/python -c "import remnant.cli.commands, remnant.render.terminal, remnant.steps.measuring.models"
	touch $@

demo: install
	$(BIN)/remnant demo --out remnant-demo --overwrite

test: install
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not long"

test-long: install
	$(BIN)/pytest -n 2 --dist loadfile -m long

# The lowest versions that pyproject.toml allows, put in front of the installed ones, whose pytest plugins they lack.
test-oldest: install
	$(BIN)/pip install --quiet --no-compile --no-deps --upgrade --target $(VENV)/oldest -r oldest.txt
	PYTHONPATH=$(VENV)/oldest $(BIN)/pytest --disable-plugin-autoload tests/backends/test_architectures.py \
		-k "need_no_library or mistral3"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
