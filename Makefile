PYTHON ?= python3
BIN = .venv/bin
PIP = $(BIN)/python -m pip

# Without an NVIDIA GPU, PyTorch is installed from this index. An empty value disables that.
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
TORCH_CPU_TIMEOUT ?= 5
REQUEST_URL = $(BIN)/python -c "import sys; from urllib.request import Request, urlopen; \
  urlopen(Request(sys.argv[1], headers={'User-Agent': 'gleason'}), timeout=$(TORCH_CPU_TIMEOUT))"

.PHONY: demo test lint benchmark

demo: .venv/installed
	$(BIN)/gleason demo --out demo

# Each test process gets one thread, because the processes already fill the cores.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make benchmark SLIDES=directory
benchmark: .venv/installed-dev .peers/installed
	$(BIN)/python -m benchmarks.extraction "$(SLIDES)" --peers .peers/bin/python

# One request decides whether the index is reachable, because pip would retry for minutes.
# torch and torchvision come from one index in one transaction, so their builds match. Older
# releases of pip reject that index's spelling of some package names.
.venv/created:
	$(PYTHON) -m venv .venv
	@if [ -z "$(TORCH_CPU_INDEX)" ] || nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then \
	  echo "Using PyTorch's default build."; \
	elif $(REQUEST_URL) "$(TORCH_CPU_INDEX:/=)/torch/" 2>/dev/null \
	  && $(PIP) install --quiet --upgrade pip \
	  && $(PIP) install --index-url "$(TORCH_CPU_INDEX)" torch torchvision; then \
	  echo "No NVIDIA GPU was found. Using PyTorch's CPU build."; \
	else \
	  echo "TORCH_CPU_INDEX did not supply PyTorch. Using the default build, which is larger."; \
	fi
	touch $@

.venv/installed: pyproject.toml | .venv/created
	$(PIP) install -e .
	touch $@

.venv/installed-dev: pyproject.toml | .venv/created
	$(PIP) install -e ".[dev]"
	touch $@ .venv/installed

.peers/installed:
	$(PYTHON) -m venv .peers
	.peers/bin/pip install lazyslide==0.13.0 torchmil==1.0.2
	touch $@
