# A thin layer over the CMake presets.
#   make                installs missing packages and builds build/troupe
#   make demo           trains a small model
#   make test           builds and runs the tests
#   make test-dashboard tests the dashboard in headless Chromium
#   make test-tinker    tests the step service and the loops of its manual with the Tinker SDK
#   make test-slurm     tests the service on a Slurm cluster of three nodes, which it starts on this host
#   make install        installs the program, the library and its CMake package under PREFIX
#   make package        makes a .deb and a relocatable archive in build/
#   make wheel          makes a wheel in build/ for every GPU, with CUDA 12 and 13, from conda-forge's packages
#   make asan           runs the tests of the CPU back end under ASan and UBSan
#   make tsan           runs the tests of the streams and actors under TSan
#   make fuzz           fuzzes each parser for SECONDS_EACH, under ASan and UBSan
#   make soak           injects 1,000 FAULTS into running jobs, and 100 KILLS into the service; SEED changes which
#   make bench          measures speed and memory beside PyTorch; BENCH_OPTIONS=--help lists its options
#   make bench-post     measures DPO, GRPO and sampling beside TRL, transformers and llama.cpp; it needs DATA
#   make bench-parts    profiles a step, and measures overlap, tokenising and the host's work for a GPU
#   make bench-long     measures the memory of long rows and long runs, saves, snapshots and resizes
#   make bench-scale    measures the supervisor with 1,024 simulated ranks, and slows a rank of real jobs
#   make bench-service  measures the service's replies, and its memory over 500 jobs; then it
#                       measures the step service, whose options STEPS_OPTIONS=--help lists
#   make check-real     compares real models, tokenizers and chat templates with transformers, and codes with bitsandbytes
#   make check-trackers reports to a real MLflow server on loopback, and to the real wandb offline
#   make gpu-check      packs build/troupe-gpu-check.tar.gz, which checks troupe on a GPU machine
#   make planted-faults shows that the tests catch faults that are planted in the GPU's attention
#   make lint           checks format, static analysis, types and the order of the folders
#   make format         reformats the C++ and Python sources
# PACKAGES=apt, conda or none says where the packages come from. With conda, CUDA=12 or 13 names the toolkit.
# DATA=FILE gives bench, bench-post, bench-parts and check-real JSON Lines with question and answer, such as GSM8K's.
# RECIPES="FOLDER..." gives check-real clones of alignment-handbook, open-r1 or TRL, whose recipes it trains.

JOBS ?= $(shell nproc)
CMAKE_OPTIONS ?=
BENCH_OPTIONS ?=
STEPS_OPTIONS ?=
PREFIX ?= /usr/local
FAULTS ?= 1000
KILLS ?= 100
SEED ?= 1
SECONDS_EACH ?= 60

# To use an environment of your own, set BENCH_PYTHON to its interpreter, or LINT_BIN to its bin folder.
BENCH_PYTHON ?= .cache/bench/bin/python
LINT_BIN ?= .cache/lint/bin

ifndef PACKAGES
PACKAGES := $(shell sh cmake/choose-packages.sh)
endif
PYTHON := $(shell command -v python3 || echo python3)
PIP = $(PYTHON) -m pip --disable-pip-version-check
INSTALL_PACKAGES = sh cmake/install-packages.sh
BUILD = cmake --build --preset release --parallel $(JOBS)
# The stamp of the environment that holds a path, if it is one that this file makes.
environment_of = $(foreach name,bench lint,$(if $(filter .cache/$(name)/%,$1),.cache/$(name)/installed))

# Ninja and CTest do their own work in parallel, and must not share build/ with each other.
.NOTPARALLEL:
.PHONY: configure-asan configure-tsan configure-fuzz
.PHONY: all configure demo test test-dashboard test-tinker test-slurm install package wheel pip asan tsan fuzz soak bench bench-post bench-parts bench-long bench-scale bench-service check-real check-trackers gpu-check planted-faults lint format linters

all: configure
	$(BUILD) --target troupe

CONFIGURE = cmake --preset release --log-level=WARNING
ifeq ($(PACKAGES),apt)
configure:
	@$(INSTALL_PACKAGES) < cmake/debian-packages.txt
	$(CONFIGURE) $(CMAKE_OPTIONS)
else ifeq ($(PACKAGES),conda)
export PATH := $(CURDIR)/.cache/conda/product-tests/bin:$(PATH)
configure: .cache/rattler/installed
	options=$$(PYTHONPATH=.cache/rattler $(PYTHON) -B cmake/conda_packages.py $(CUDA)) && $(CONFIGURE) $$options $(CMAKE_OPTIONS)
else ifeq ($(PACKAGES),none)
configure:
	$(CONFIGURE) $(CMAKE_OPTIONS)
else
$(error PACKAGES is $(PACKAGES); it takes apt, conda or none)
endif

demo: all
	build/troupe demo

test: configure
	$(BUILD)
	ctest --preset release --parallel $(JOBS)

test-dashboard: all
	@$(INSTALL_PACKAGES) < tests/api/clients/browser-packages.txt
	/usr/bin/python3 -B -m pytest tests/api/clients/browser_test.py --troupe=build/troupe

test-tinker: all .cache/tinker/installed
	.cache/tinker/bin/python -m pytest -q tests/api/clients/tinker_test.py --troupe=build/troupe

test-slurm: all
	@$(INSTALL_PACKAGES) munge slurmctld slurmd < tests/slurm/debian-packages.txt
	/usr/bin/python3 -B -m pytest -v tests/slurm --troupe=build/troupe

install: all
	$(BUILD) --target troupe_library
	cmake --install build --prefix "$(PREFIX)" --strip

package: configure
	@echo dpkg-dev | $(INSTALL_PACKAGES)
	$(BUILD) --target packages

wheel: pip
	TROUPE_WHEEL_GPUS=all CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(PIP) wheel --verbose --no-deps --wheel-dir build .

pip:
	@$(PIP) --version >/dev/null 2>&1 || printf 'ca-certificates\npython3-pip\n' | $(INSTALL_PACKAGES)

asan tsan: %: configure-%
	cmake --build --preset $@ --parallel $(JOBS)
	sh tests/sanitizers/run.sh $@ $(JOBS)

configure-asan configure-tsan configure-fuzz: configure-%:
	@cat cmake/debian-packages.txt tests/sanitizers/debian-packages.txt | $(INSTALL_PACKAGES)
	cmake --preset $* --log-level=WARNING

fuzz: configure-fuzz
	cmake --build build/fuzz --parallel $(JOBS) --target fuzzer
	sh tests/fuzz/run.sh build/fuzz $(SECONDS_EACH) $(JOBS)

soak: configure
	$(BUILD) --target troupe soak_tests
	TROUPE_SOAK_FAULTS=$(FAULTS) TROUPE_SOAK_SEED=$(SEED) build/tests/api/soak/soak_tests
	/usr/bin/python3 -B tests/api/soak/service_kills.py --troupe build/troupe --kills $(KILLS) --seed $(SEED)

bench: all $(call environment_of,$(BENCH_PYTHON))
	$(BENCH_PYTHON) tests/bench/compare.py --troupe build/troupe $(if $(DATA),--data $(DATA)) $(BENCH_OPTIONS)
	$(if $(DATA),$(BENCH_PYTHON) tests/bench/workflow.py --troupe build/troupe --data $(DATA))
	$(if $(DATA),$(BENCH_PYTHON) tests/bench/post_training.py --troupe build/troupe --data $(DATA))

bench-post: all $(call environment_of,$(BENCH_PYTHON))
	$(BENCH_PYTHON) tests/bench/post_training.py --troupe build/troupe $(if $(DATA),--data $(DATA)) $(BENCH_OPTIONS)

bench-parts: configure $(call environment_of,$(BENCH_PYTHON))
	$(BUILD)
	$(BENCH_PYTHON) tests/bench/profile_step.py --troupe build/troupe
	build/tests/bench/link_bench
	$(if $(DATA),$(BENCH_PYTHON) tests/bench/tokenising.py --troupe build/troupe --data $(DATA))
	test ! -f build/tests/libtroupe_cuda_standin.so || $(BENCH_PYTHON) tests/bench/cuda_host.py

bench-long: all $(call environment_of,$(BENCH_PYTHON))
	$(BENCH_PYTHON) tests/bench/long_runs.py --troupe build/troupe $(BENCH_OPTIONS)

bench-scale: configure
	$(BUILD) --target scale_bench
	build/tests/bench/scale_bench 1024 1 40
	build/tests/bench/scale_bench 1024 128 40
	build/tests/bench/scale_bench 256 32 5 tcp=true
	python3 tests/bench/stragglers.py --troupe build/troupe
	python3 tests/bench/large_plans.py --troupe build/troupe

bench-service: all $(call environment_of,$(BENCH_PYTHON))
	$(BENCH_PYTHON) tests/bench/service.py --troupe build/troupe $(BENCH_OPTIONS)
	$(BENCH_PYTHON) tests/bench/steps.py --troupe build/troupe $(STEPS_OPTIONS)

check-real: all $(call environment_of,$(BENCH_PYTHON))
	$(BENCH_PYTHON) tests/real/token_ids.py --troupe build/troupe $(if $(DATA),--data $(DATA))
	$(BENCH_PYTHON) tests/real/chats.py --troupe build/troupe
	$(BENCH_PYTHON) tests/real/models.py --troupe build/troupe $(if $(DATA),--data $(DATA))
	$(BENCH_PYTHON) tests/real/quantised.py --troupe build/troupe
	$(BENCH_PYTHON) tests/real/step_adapters.py --troupe build/troupe
	$(if $(DATA),$(BENCH_PYTHON) tests/real/lean_state.py --troupe build/troupe --data $(DATA))
	$(if $(DATA),$(BENCH_PYTHON) tests/real/objectives.py --troupe build/troupe --data $(DATA))
	$(BENCH_PYTHON) tests/real/tensorboard_events.py --troupe build/troupe
	$(if $(RECIPES),$(BENCH_PYTHON) tests/real/recipes.py --troupe build/troupe $(RECIPES))

check-trackers: all .cache/trackers/installed
	.cache/trackers/bin/python tests/real/trackers.py --troupe build/troupe

gpu-check: configure
	@test -d build/tests/cuda/check || { echo "This needs a build with nvcc, NCCL and the tests." >&2; exit 1; }
	$(BUILD) --target gpu_check_archive

planted-faults: configure
	$(BUILD) --target cuda_kernels_tests
	python3 tests/cuda/planted_faults.py

lint: configure linters
	bash .ci/lint $(LINT_BIN) check $(JOBS)

format: linters
	bash .ci/lint $(LINT_BIN) format

linters: $(call environment_of,$(LINT_BIN))
	@$(INSTALL_PACKAGES) < .ci/debian-packages.txt

.cache/bench/installed: tests/bench/requirements.txt
.cache/lint/installed: .ci/requirements.txt
.cache/tinker/installed: tests/api/clients/tinker-requirements.txt
.cache/trackers/installed: tests/real/tracker-requirements.txt
.cache/bench/installed .cache/lint/installed .cache/tinker/installed .cache/trackers/installed:
	@echo python3-venv | $(INSTALL_PACKAGES)
	python3 -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $^
	touch $@

# conda-forge's installer as a Python package, in the version that the wheel's build takes.
.cache/rattler/installed: pyproject.toml | pip
	$(PIP) install --quiet --upgrade --target $(@D) "$$(grep -o 'py-rattler[^"]*' $<)"
	touch $@
