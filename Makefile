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

# test-quick leaves out the C++ tests that take seconds each, and those of other programs.
SLOW_CPP_TESTS := Faults|AnyDamage|Soak|NoInterleaving|NeverCrashes|AtAnyMoment|OnMarkers
SLOW_CPP_TESTS := $(SLOW_CPP_TESTS)|AFailureOfAny|Large|FourGiB|AStoppedProcess|FoldTwice|MatchAModel
OTHER_CPP_TESTS := ^(hardware|gpu_tests|Install|Libtorch)
# Makes the targets that follow, two at a time, once `build` is done.
SIDE_BY_SIDE := --no-print-directory --jobs=2 --output-sync --old-file=setup --old-file=build

.PHONY: demo test test-cpp test-cuda test-libtorch test-python test-quick test-quick-cpp \
        test-quick-python test-sanitizers soak fuzz build lint format bench bench-quick chart wheel \
        docs install-check gpu-bundle setup clean

demo: build
	$(PYTHON) examples/finetune.py

build: setup
	.venv/bin/uv pip install --quiet --python $(PYTHON) --no-build-isolation --no-deps \
	    --reinstall-package tensorcas --editable . -C cmake.define.TENSORCAS_WERROR=$(or $(CI),OFF)
	$(PYTHON) -m nanobind.stubgen --quiet --module tensorcas._core --output-file python/tensorcas/_core.pyi

# pytest takes longest and keeps one core busy. So it starts as soon as the package is built, and
# the rest runs beside it, with the library's objects from ccache. The targets in ALSO come last.
test: build
	$(MAKE) $(SIDE_BY_SIDE) test-python test-cpp test-libtorch test-cuda $(ALSO)

test-cpp: setup
	cmake --workflow --preset release

test-python: build
	$(PYTHON) -m pytest --ignore=tests/python/test_libtorch.py

# Python and the C++ client load each other's checkpoints.
test-libtorch: build test-cpp
	$(PYTHON) -m pytest -p no:cacheprovider tests/python/test_libtorch.py

# Something of every part but libtorch, without the sweeps of faults and the jobs of several ranks.
test-quick: build
	$(MAKE) $(SIDE_BY_SIDE) test-quick-python test-quick-cpp

test-quick-python: build
	$(PYTHON) -m pytest --quiet @tests/quick.txt

test-quick-cpp: setup
	cmake --preset release
	cmake --build --preset release --target emulated_tests
	ctest --preset release --exclude-regex '$(SLOW_CPP_TESTS)|$(OTHER_CPP_TESTS)'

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
	TENSORCAS_THOROUGH=1 $(PYTHON) -m pytest tests/python/test_urls.py -k two_followers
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

bench-quick: build
	$(PYTHON) bench/run.py --quick

chart: setup
	.venv/bin/uv pip install --quiet --python $(PYTHON) matplotlib
	$(PYTHON) bench/chart.py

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
