PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test test-gpu lint

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

run: install
	$(BIN)/python -m experiments.run +manifold=sphere $(ARGS)

# Two processes on one thread each are quicker than one on two. These tests expect a CPU's exact
# results, so a GPU is hidden from them.
test: install
	CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

test-gpu: install
	$(BIN)/python -m pytest tests/test_gpu.py $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
