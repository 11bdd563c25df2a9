# Shortcuts that install what they need, then call CMake and the test runners.
# The project itself builds with CMake alone.

CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tallyheap
VENV ?= $(CACHE)/venv
JULIA ?= $(or $(shell command -v julia),$(CACHE)/julia/bin/julia)
BUILD ?= build
JOBS ?= $(shell nproc)
STRESS_OPERATIONS ?= 100000000
FUZZ_SECONDS ?= 60
TRACES ?= $(wildcard ../shared/traces/bench)
PARTS ?= speed memory churn sweep scale options totals record observe dry-run answers onnxruntime

python := $(VENV)/bin/python
# Each core has a test already, so OpenMP's idle threads must not spin.
pytest = env OMP_WAIT_POLICY=passive $(python) -m pytest -q --numprocesses $(JOBS) --dist loadfile
# These build the project again, or start PyTorch on a stand-in GPU many times.
slow_suites := $(patsubst %,tests/structure/test_%.py,pip_install check_gpu embedding) \
	$(patsubst %,tests/dry_run/test_%.py,steps verdicts values ranks libraries) tests/torch_cuda
compare = $(python) bench/compare.py $(if $(TRACES),--traces "$(TRACES)")
compared_parts = $(filter-out totals record observe dry-run answers onnxruntime,$(PARTS))
snapshots = $(if $(TRACES),$(wildcard $(TRACES)/*.pickle))
answers = bench/answers.py $(snapshots) \
	$(addprefix --lengthen=,$(filter %/lm-train-compiled-steady.pickle,$(snapshots)))
arm_cmocka := $(abspath $(CACHE))/cmocka-arm64
vulkan := $(abspath $(CACHE))/vulkan
checked := -DTALLYHEAP_BUILD_TESTS=ON -DTALLYHEAP_WERROR=ON
asan := -DTALLYHEAP_SANITIZE=address,undefined
quiet := --log-level=WARNING
tsan := -DTALLYHEAP_SANITIZE=thread -DTALLYHEAP_BUILD_CLI=OFF
fuzzing := $(asan),fuzzer-no-link -DCMAKE_C_COMPILER=clang
# The sanitizer runtimes of GCC 12 can fail to start where addresses are randomised.
fixed_addresses = $(shell setarch -R true 2>/dev/null && echo setarch -R)

# $(call cmake_build,FOLDER,OPTIONS)
cmake_build = cmake -S . -B $(1) $(quiet) $(2) && cmake --build $(1) -j $(JOBS)
# $(call ctest,FOLDER)
ctest = ctest --test-dir $(1) -j $(JOBS) --output-on-failure --no-tests=error $(if $(ONLY),-R "$(ONLY)")

export TALLYHEAP_BUILD_DIR = $(abspath $(BUILD))
# This only affects new build folders.
ifneq ($(shell command -v ninja),)
export CMAKE_GENERATOR ?= Ninja
else
quiet += -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF
endif
MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: check-torch-npu acl-headers check-dry-run bench-answers stress fuzz wheel check-torch-upstream
.PHONY: torch-npu test-slow onnxruntime-headers bench-onnxruntime check-vulkan
.PHONY: build demo test test-c test-python test-asan test-tsan test-julia lint format bench peers \
	bench-host bench-peers bench-docs clean checked-build bench-build frameworks tools promtool bench-totals \
	bench-record bench-observe bench-dry-run check-gpu check-npu test-clang test-aarch64 api-baseline check-torch-cuda check-torch-cuda-oldest

build:
	@scripts/install-packages build
	$(call cmake_build,$(BUILD))

demo:
	@BUILD=$(BUILD) VENV=$(VENV) scripts/demo

# Asks for all packages at once, so that a user without root is given one command.
test:
	@scripts/install-packages build python test
	@$(MAKE) --keep-going test-c test-python

test-c: checked-build
	$(call ctest,$(BUILD))

test-python: checked-build frameworks tools promtool acl-headers onnxruntime-headers
	$(pytest) $(addprefix --ignore=,$(slow_suites))

# In the order given, so that no long file starts last.
test-slow: checked-build frameworks tools
	$(pytest) --no-loadscope-reorder $(slow_suites)

check-torch-cuda: checked-build frameworks tools
	$(pytest) tests/torch_cuda

# CI leaves out the slow_ files, which run larger models and more third-party software.
check-dry-run: checked-build frameworks
	$(pytest) $(wildcard tests/dry_run/test_*.py tests/dry_run/slow_*.py)

# Not part of CI, since a second PyTorch is a large download.
check-torch-cuda-oldest: checked-build
	@scripts/install-packages python
	@scripts/make-venv $(VENV)-torch-oldest scripts/requirements-torch-oldest.txt
	$(VENV)-torch-oldest/bin/python -m pytest -q tests/torch_cuda \
		tests/python/test_pluggable_hooks.py tests/python/test_privateuse1.py \
		tests/dry_run/test_stand_in.py tests/dry_run/test_stand_in_headers.py

# Not part of CI either: torch_npu needs a PyTorch that is not built for CUDA.
check-torch-npu: checked-build torch-npu
	$(CACHE)/torch-npu/bin/python -m pytest -q tests/torch_npu

torch-npu: $(CACHE)/torch-npu/bin/python
	@PIP_NO_DEPS=1 scripts/make-venv $(CACHE)/torch-npu scripts/requirements-torch-npu.txt

$(CACHE)/torch-npu/bin/python:
	@command -v micromamba >/dev/null || \
		{ echo "Install micromamba, to fetch PyTorch's CPU build from conda-forge." >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(CACHE)/torch-npu --override-channels --channel conda-forge \
		python=3.11 pip pytorch-cpu=2.10 numpy pytest pyyaml

check-vulkan: checked-build tools $(vulkan)/installed
	TALLYHEAP_VULKAN=$(vulkan) $(python) -m pytest -q tests/vulkan

# Newer validation layers may have more to say, so the versions are fixed.
$(vulkan)/installed:
	@command -v micromamba >/dev/null || \
		{ echo "Install micromamba, to fetch Mesa's lavapipe from conda-forge." >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(vulkan) --override-channels --channel conda-forge \
		mesa-lavapipe=26.2 glslang=16 libvulkan-headers=1.4.341 libvulkan-loader=1.4.341 \
		vulkan-validation-layers=1.4.341
	@touch $@

# Not part of CI, since it fetches PyTorch's source package.
check-torch-upstream: checked-build frameworks
	scripts/check-torch-upstream $(BUILD) $(VENV) $(CACHE)

wheel: tools
	@scripts/install-packages build
	scripts/make-wheel $(VENV) dist

# A sanitizer's usual exit status, 1, would pass for a finding of the program's.
test-asan: export ASAN_OPTIONS = exitcode=99
test-asan: export UBSAN_OPTIONS = exitcode=99:print_stacktrace=1
test-asan: frameworks tools promtool
	@scripts/install-packages build test
	$(call cmake_build,$(BUILD)-asan,$(checked) $(asan))
	$(fixed_addresses) $(call ctest,$(BUILD)-asan)
	TALLYHEAP_BUILD_DIR=$(abspath $(BUILD)-asan) $(fixed_addresses) $(pytest) tests/cli

# These are long and have one thread, so there is no race to find.
single_threaded := ^test_(damaged_traces|driver_failures|placement|random|random_streams|stitching|stream_rule|addresses|gpu_scenarios)$$
test-tsan:
	@scripts/install-packages build test
	$(call cmake_build,$(BUILD)-tsan,$(checked) $(tsan))
	$(fixed_addresses) $(call ctest,$(BUILD)-tsan) -E '$(single_threaded)'

stress: checked-build
	$(BUILD)/tests/test_stress $(STRESS_OPERATIONS)
	$(BUILD)/tests/test_killed_workers 5000
	$(call cmake_build,$(BUILD)-tsan,$(checked) $(tsan)) --target test_stress
	$(fixed_addresses) $(BUILD)-tsan/tests/test_stress $$(($(STRESS_OPERATIONS) / 50))

fuzz:
	@scripts/install-packages build test fuzz
	$(call cmake_build,$(BUILD)-fuzz,$(checked) $(fuzzing)) --target fuzzers
	$(fixed_addresses) scripts/fuzz $(BUILD)-fuzz $(CACHE)/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

test-clang:
	@scripts/install-packages build test
	$(call cmake_build,$(BUILD)-clang,$(checked) -DCMAKE_C_COMPILER=clang)
	$(call ctest,$(BUILD)-clang)

test-aarch64: export PKG_CONFIG_SYSROOT_DIR = $(arm_cmocka)
test-aarch64: export PKG_CONFIG_LIBDIR = $(arm_cmocka)/usr/lib/aarch64-linux-gnu/pkgconfig
test-aarch64: $(arm_cmocka)
	@scripts/install-packages build aarch64
	$(call cmake_build,$(BUILD)-aarch64,$(checked) -DTALLYHEAP_BUILD_CLI=OFF \
		--toolchain cmake/aarch64-linux-gnu.cmake)
	$(call ctest,$(BUILD)-aarch64)

$(arm_cmocka):
	scripts/unpack-packages $@ arm64 libcmocka0 libcmocka-dev

# Not part of CI, since Julia is a large download.
test-julia: build $(filter $(CACHE)/%,$(JULIA))
	LD_LIBRARY_PATH=$(abspath $(BUILD))/lib TALLYHEAP_CONF= \
		$(JULIA) --startup-file=no --project=julia julia/test/runtests.jl

$(CACHE)/julia/bin/julia:
	@command -v micromamba >/dev/null || \
		{ echo "Install Julia, or micromamba to fetch it from conda-forge." >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(CACHE)/julia --channel conda-forge julia

# Installs nothing, so that it runs on a machine without a network.
check-gpu:
	@scripts/check-gpu $(BUILD)-gpu $(JOBS)

check-npu:
	@scripts/check-gpu $(BUILD)-npu $(JOBS) npu

lint: checked-build frameworks tools
	@scripts/install-packages lint
	scripts/lint $(BUILD) $(VENV) $(JOBS) $(CACHE)

format: tools
	@scripts/install-packages lint
	scripts/list-sources c h cpp cu | xargs clang-format -i
	$(VENV)/bin/ruff format .

api-baseline: build frameworks
	@scripts/install-packages test
	$(python) tests/structure/public_api.py $(BUILD)

bench:
	@scripts/install-packages build python bench
	@$(MAKE) bench-peers bench-host bench-totals bench-record bench-observe bench-dry-run bench-answers \
		bench-onnxruntime

bench-peers: peers
	$(compare) $(BENCH_FLAGS)

bench-docs: peers
	$(if $(compared_parts),$(compare) --update-docs --only $(compared_parts) $(BENCH_FLAGS))
	$(if $(filter totals,$(PARTS)),$(python) bench/totals.py --update-docs)
	$(if $(filter record,$(PARTS)),$(python) bench/record.py --update-docs)
	$(if $(filter observe,$(PARTS)),$(python) bench/observe.py --update-docs)
	$(if $(filter dry-run,$(PARTS)),$(python) bench/dry_run.py --update-docs)
	$(if $(filter answers,$(PARTS)),$(python) $(answers) --update-docs)
	$(if $(filter onnxruntime,$(PARTS)),$(python) bench/onnx_runtime.py --update-docs)

bench-answers: bench-build
	python3 $(answers) $(BENCH_FLAGS)

bench-totals: bench-build
	python3 bench/totals.py

bench-record: bench-build frameworks
	$(python) bench/record.py

bench-observe: checked-build frameworks
	$(python) bench/observe.py

bench-dry-run: checked-build frameworks
	$(python) bench/dry_run.py

bench-onnxruntime: build frameworks
	$(python) bench/onnx_runtime.py $(BENCH_FLAGS)

bench-host: bench-build frameworks
	$(python) bench/host.py

clean:
	rm -rf $(BUILD) $(addprefix $(BUILD)-,asan tsan gpu npu clang aarch64 fuzz)

checked-build:
	@scripts/install-packages build test
	$(call cmake_build,$(BUILD),$(checked) -DTALLYHEAP_BUILD_BENCH=ON)

bench-build:
	@scripts/install-packages build python bench
	$(call cmake_build,$(BUILD),-DTALLYHEAP_BUILD_BENCH=ON)

peers: bench-build frameworks
	@scripts/make-venv $(VENV) scripts/requirements-bench.txt
	$(python) bench/peers.py --cache $(CACHE)/peers

frameworks tools:
	@scripts/install-packages python
	@scripts/make-venv $(VENV) scripts/requirements-$@.txt

# The wheel alone is fetched, for its copy of CANN's headers.
acl-headers: tools
	@scripts/fetch-acl-headers $(VENV)

onnxruntime-headers: tools
	@scripts/fetch-onnxruntime-headers $(VENV)

promtool: tools
	@scripts/fetch-promtool $(VENV)/bin
