PYTHON ?= python3
BIN := .venv/bin

.PHONY: real-pods faults soak chaos demo fuzz test test-placement-cases lint format benchmark lock differential differential-preemption differential-claims

demo: .venv/installed
	$(BIN)/berth demo

test: lint
	$(BIN)/pytest --numprocesses=3 --dist=loadfile --no-loadscope-reorder

# `make test` runs a sample of these.
test-placement-cases: .venv/installed
	BERTH_ALL_CASES=1 $(BIN)/pytest tests/integration/place/test_conformance.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

benchmark: .venv/installed
	$(BIN)/python -m benchmarks.scheduler
	$(BIN)/python -m benchmarks.scheduler.distributed
	$(BIN)/python -m benchmarks.scorers
	$(BIN)/python -m benchmarks.agent
	$(BIN)/python -m benchmarks.hub
	$(BIN)/python -m benchmarks.holds
	$(BIN)/python -m benchmarks.placement
	$(BIN)/python -m benchmarks.dispatch.live
	$(BIN)/python -m benchmarks.dispatch.deep_queue
	$(BIN)/python -m benchmarks.dispatch.month
	$(BIN)/python -m benchmarks.dispatch.multikueue
	$(BIN)/python -m benchmarks.optimize
	$(BIN)/python -m benchmarks.dashboard

# Both compare berth with the real kube-scheduler. SEED=N starts from another scenario.
differential: .venv/installed
	$(BIN)/python -m tests.schedule.differential scheduling 1000 --first-seed $(or $(SEED),0)

differential-claims: .venv/installed
	$(BIN)/python -m tests.schedule.differential claims 500 --first-seed $(or $(SEED),0)
	$(BIN)/python -m tests.schedule.differential partitions 100 --first-seed $(or $(SEED),0)
	$(BIN)/python -m tests.schedule.differential sharing 100 --first-seed $(or $(SEED),0)

differential-preemption: .venv/installed
	$(BIN)/python -m tests.schedule.differential preemption 150 --first-seed $(or $(SEED),0)

# 5,000 pods fill a cluster while the coordinator, the workers and the broker fail. `make test` runs 400.
chaos: .venv/installed
	$(BIN)/python -m tests.integration.schedule.chaos

# `make test` runs a fixed sample. This takes fresh seeds, and TIMES as many examples.
fuzz: .venv/installed
	BERTH_FUZZ_TIMES=$(or $(TIMES),30) $(BIN)/pytest tests/fuzz --ignore=tests/fuzz/test_limits.py --timeout=0

# Dispatch and the scheduler in the simulator, under seeded faults. `make test` runs the first 300 seeds.
faults: .venv/installed
	$(BIN)/python -m tests.simulate.faults --seed $(or $(SEED),0) --count $(or $(COUNT),10000)

# The whole loop for 20 minutes, under faults and an auditor. SEED=N gives other faults.
soak: .venv/installed
	$(BIN)/python -m tests.soak --seed $(or $(SEED),0)

# The image and the charts on real kubelets, in private namespaces. Needs root on Debian 12.
real-pods: .venv/installed
	$(BIN)/python -m tests.real_pods

# Needs uv. Run it after changing the dependencies in pyproject.toml.
lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate \
		--quiet --output-file requirements.txt

.venv/installed: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "berth needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.txt --editable .
	$(BIN)/python -m compileall -q src
	touch $@
