PYTHON ?= python3
BIN := .venv/bin

# Read by the recipes' shell, so that its quotes survive: make run CONFIG='method="fedavg"'
export CONFIG
# Installing compiles nothing, so without a cache of bytecode every process would compile torch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test-programs run test test-slow test-containers test-home-assistant docs results paper benchmarks

run: .venv/.installed
	$(BIN)/psan flwr-run --nodes 18 -c "$$CONFIG"

# Two workers keep a slow machine near 10 minutes. They share its cores, so idle threads sleep.
test: .venv/.installed test-programs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist worksteal

# The tests use a real proxy, its health check and a real MQTT broker.
test-programs:
	@export PATH="$$PATH:/usr/sbin"; \
	for program in nginx wget mosquitto mosquitto_passwd; do \
	  command -v $$program >/dev/null && continue; \
	  command -v apt-get >/dev/null || { echo "Install nginx, wget and Mosquitto first."; exit 1; }; \
	  echo "Installing nginx, wget and Mosquitto with apt-get, since $$program is missing."; \
	  sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
	  $$sudo apt-get update -qq && \
	  $$sudo apt-get install -y -qq --no-install-recommends nginx-light wget mosquitto; \
	  exit; \
	done

test-slow: .venv/.installed .venv/optional
	$(BIN)/pytest -m slow -v --durations 0

test-containers: .venv/.installed
	$(BIN)/pytest -m containers -v --durations 0

test-home-assistant: .venv/.installed test-programs .venv/home-assistant/.installed
	$(BIN)/pytest -m home_assistant

docs: .venv/.installed
	$(BIN)/python docs/write_api.py
	$(BIN)/python docs/write_defaults.py

results: .venv/.installed
	$(BIN)/python benchmarks/accuracy.py "$(DATA)"

paper: .venv/.installed
	$(BIN)/python benchmarks/paper.py $(if $(DATA),--data "$(DATA)")

benchmarks: .venv/.installed
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/scale.py

# Home Assistant needs a newer Python than we do. Without HA_PYTHON, it comes from conda-forge.
.venv/home-assistant/.installed: tests/home_assistant/requirements.txt | .venv/.installed
	$(if $(HA_PYTHON),$(HA_PYTHON) -m venv $(@D),micromamba create -qy -p $(abspath $(@D)) -c conda-forge python=3.14 pip)
	$(@D)/bin/python -m pip install -q -r $<
	touch $@

# Their requirements clash with our pins, so they are installed apart.
.venv/optional: | .venv/.installed
	$(BIN)/pip install --no-compile --target $@ 'flwr-datasets>=0.6,<0.7'
	$(BIN)/pip install --no-compile --target $@ 'dp-accounting>=0.6,<0.7'

.venv/.installed: pyproject.toml psan_flwr/deploy/templates/constraints.txt.md
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile -c constraints.txt -e '.[dev]'
	touch $@
