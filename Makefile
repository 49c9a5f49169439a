# Thin names for the real tools. Every target first installs whatever is missing.

export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := true
# Python sets a locale for the wheel's build where there is none.
export CCACHE_SLOPPINESS := locale
export CMAKE_GENERATOR := Ninja
# Under one name, the wheel and the C++ build share their objects through ccache.
ifeq ($(origin CXX),default)
export CXX := c++
endif
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)
export CTEST_PARALLEL_LEVEL ?= $(shell nproc)

PYTHON := .venv/bin/python
# It stays out of .venv, since Accelerate imports it wherever it is installed.
DEEPSPEED := deepspeed einops hjson msgpack ninja py-cpuinfo

.PHONY: demo test test-cpp test-cuda test-python test-sanitizers soak fuzz build lint format bench \
        chart wheel install-check gpu-bundle setup clean

demo: build
	$(PYTHON) examples/finetune.py

build: setup
	.venv/bin/uv pip install --quiet --python $(PYTHON) --no-build-isolation --no-deps \
	    --reinstall-package tensorcas --editable . -C cmake.define.TENSORCAS_WERROR=$(or $(CI),OFF)
	$(PYTHON) -m nanobind.stubgen --quiet --module tensorcas._core --output-file python/tensorcas/_core.pyi

# pytest keeps one core busy, so the stand-in runs beside it, and then the targets in ALSO.
test: test-cpp build
	$(MAKE) --no-print-directory --jobs=2 --output-sync test-python test-cuda $(ALSO)

test-cpp: setup
	cmake --workflow --preset release

test-python: build
	$(PYTHON) -m pytest

# Every test that needs PyTorch on a GPU, with tests/emulation in the place of CUDA.
test-cuda: build
	cmake --preset stand-in
	cmake --build --preset stand-in
	tests/emulation/run build/stand-in/tests/clients/torch_tests --gtest_filter='Cuda.*'
	tests/emulation/run $(PYTHON) -m pytest -m gpu -p no:cacheprovider
	@echo "That was the stand-in for CUDA: nothing ran on a GPU."

# These two further builds do not fit into the half hour that CI has on two cores.
test-sanitizers: setup
	cmake --workflow --preset asan
	cmake --workflow --preset tsan

soak: build test-sanitizers
	tools/upgrade-check
	cmake --preset release
	cmake --build --preset release --target emulated_tests
	TENSORCAS_THOROUGH=1 ctest --test-dir build/release --verbose -R 'Faults|AnyDamage|Soak|Hosts'
	TENSORCAS_THOROUGH=1 $(PYTHON) -m pytest $(addprefix tests/python/test_,accelerate.py lightning.py trainer.py)
	.venv/bin/uv pip install --quiet --python $(PYTHON) --target build/deepspeed --no-deps $(DEEPSPEED)
	TENSORCAS_THOROUGH=1 PYTHONPATH=$(CURDIR)/build/deepspeed $(PYTHON) -m pytest -k zero \
	    $(addprefix tests/python/test_,lightning.py trainer.py)

fuzz:
	tools/fuzz

lint: setup
	tools/lint

format: setup
	tools/lint --fix

bench: build
	@tools/setup restic borgbackup zstd
	.venv/bin/uv pip install --quiet --python $(PYTHON) --no-deps zipnn lmzip pcodec runai-model-streamer humanize
	$(PYTHON) bench/run.py

chart: setup
	.venv/bin/uv pip install --quiet --python $(PYTHON) matplotlib
	$(PYTHON) bench/chart.py

.PHONY: docs
docs: build
	$(PYTHON) -m mkdocs build

wheel: setup
	tools/wheel $(PYTHON)

install-check: wheel
	tools/install-check $(CHECKS)

gpu-bundle: setup
	tools/gpu-bundle

setup:
	@tools/setup

clean:
	rm -rf build dist .gpu-bundle
