PYTHON ?= python3
BIN := .venv/bin

# Read by the recipes' shell, so that its quotes survive: make run CONFIG='method="fedavg"'
export CONFIG
# Installing compiles nothing, so without a cache of bytecode every process would compile torch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-deployment results benchmarks

run: .venv/.installed
	$(BIN)/psan flwr-run --nodes 18 -c "$$CONFIG"

# Two workers keep a slow machine under 15 minutes. They share its cores, so idle threads sleep.
test: .venv/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist worksteal

test-deployment: .venv/.installed
	$(BIN)/pytest -m slow -v --durations 0

results: .venv/.installed
	$(BIN)/python benchmarks/accuracy.py -c "$$CONFIG"

benchmarks: .venv/.installed
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/scale.py

.venv/.installed: pyproject.toml psan_flwr/deploy/templates/constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile -c constraints.txt -e '.[dev]'
	touch $@
