PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench bench-full bench-gpu simulate

demo: .venv/installed
	$(BIN)/simcut compare examples/pairs.tsv --base-rate 0.05 --out results/
	$(BIN)/simcut mine examples/corpus.txt --rule results/rule.json --out results/matches.csv
	$(BIN)/simcut search examples/corpus.txt "I forgot my password" --rule results/rule.json

# Two processes share the cores, so OpenMP's idle threads must not spin.
test: .venv/installed
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: JOBS = bench -m quick
bench-full: JOBS = bench
bench-gpu: JOBS = bench/test_gpu.py

# Unset the two OpenBLAS variables, which would restrict NumPy to the kernels of an older CPU.
# The CPU jobs write results/benchmarks.csv and docs/benchmarks.md.
bench bench-full bench-gpu: .venv/installed
	$(BIN)/pip install -q -c constraints.txt -e ".[bench]"
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/pytest -q $(JOBS) --benchmark-quiet $(ARGS)

simulate: .venv/installed
	PYTHONPATH=tests $(BIN)/python bench/simulate.py $(ARGS)

# Byte-compiling every module of every library would take longer than installing them.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --no-compile -c constraints.txt -e ".[dev]"
	touch $@
