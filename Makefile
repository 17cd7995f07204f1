# `make help` lists the targets. Variables: BUILD, PREFIX, DESTDIR, WERROR=1, SANITIZE=address,undefined,
# and those of kernels/cuda/cuda.mk.

.DEFAULT_GOAL := all
BUILD ?= build
PREFIX ?= /usr/local
PYTHON ?= /usr/bin/python3
MODEL ?= hf.co/ibm-granite/granite-3.1-1b-a400m-instruct
PROMPT ?= In two sentences, what is a mixture-of-experts model?
FUZZ_SECONDS ?= 10
SOAK_MINUTES ?= 20
TEST_JOBS ?= auto
CFLAGS ?= -O2 -g

PACKAGES := build-essential pkg-config ca-certificates libuv1-dev libmsgpack-dev libjson-c-dev libcurl4-openssl-dev \
	libpcre2-dev libutf8proc-dev libssl-dev libsqlite3-dev libzstd-dev libedit-dev libinih-dev libmicrohttpd-dev libsystemd-dev \
	libturbojpeg0-dev libpng-dev libwebp-dev libsndfile1-dev libmpg123-dev libarchive-dev
ifneq ($(filter-out deps all run install deb,$(MAKECMDGOALS))$(filter deps,$(lastword $(MAKECMDGOALS))),)
PACKAGES += libcmocka-dev python3 python3-msgpack python3-pytest python3-pytest-xdist python3-pexpect python3-jsonschema \
	python3-jeepney systemd dbus-daemon neovim zsh fish mandoc ffmpeg iproute2 docker-registry zstd
endif
ifneq ($(filter check lint lint-python format,$(MAKECMDGOALS)),)
PACKAGES += clang-format clang-tidy python3-venv
endif

# Expanded only when a recipe runs, so that `make deps run` sees what `deps` has just installed.
MSGPACK = $(shell pkg-config --exists msgpack-c && echo msgpack-c || echo msgpack)
PROTO_LIBS = $(MSGPACK) json-c libutf8proc inih
DAEMON_LIBS = $(PROTO_LIBS) libuv libcurl libpcre2-8 libcrypto sqlite3 libzstd libsystemd libmicrohttpd \
	libturbojpeg libpng libwebp libwebpdemux sndfile libmpg123 libarchive
CLIENT_LIBS = $(PROTO_LIBS) libedit
libs = $(or $(shell pkg-config --libs $(1)),$(error Libraries are missing: run `make deps`)) $(if $(filter libuv,$(1)),$(CUDA_LIBS)) -lm -pthread

WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla \
	-Wno-missing-field-initializers $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
LANGUAGE = -std=gnu11 -D_GNU_SOURCE -iquote . -iquote daemon $(WARNINGS) \
	$(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I $(DAEMON_LIBS) libedit)) $(CUDA_INCLUDES)
LINK = $(CC) $(CFLAGS) $(SANITIZERS) $(LDFLAGS) -Wl,--as-needed -o $@ $^

# The CPU kernels of each instruction set are one file, with its own flags.
ifeq ($(shell uname -m),x86_64)
FLAGS_isa_avx2 := -mavx2 -mfma -mf16c
FLAGS_isa_avx512 := $(FLAGS_isa_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl
FLAGS_isa_avx512_vnni := $(FLAGS_isa_avx512) -mavx512vnni
else
FOREIGN := $(wildcard kernels/cpu/isa_avx*.c)
endif
FLAGS_isa_portable := -Wno-psabi

# Keeping track of variables through unrolled kernels takes most of the time to compile them, so they get line numbers alone.
$(BUILD)/obj/kernels/cpu/isa_%.o: KERNEL_FLAGS := $(if $(filter -g,$(CFLAGS)),-g1)

# No fuzzer runs the kernels, so they are only linked.
ifneq ($(findstring fuzzer,$(SANITIZE)),)
$(BUILD)/obj/kernels/cpu/isa_%.o: KERNEL_FLAGS := -fno-sanitize=all -O0 -g0
endif

# Unrolled and instrumented, one such file takes clang over a minute.
ifneq ($(and $(SANITIZE),$(findstring clang,$(CC))),)
$(BUILD)/obj/kernels/%.o: SANITIZERS += -mllvm -pragma-unroll-threshold=0 -Wno-pass-failed
ifeq ($(shell grep -m 1 -sw avx512vl /proc/cpuinfo),) # and these could not run here
$(BUILD)/obj/kernels/cpu/isa_avx512.o $(BUILD)/obj/kernels/cpu/isa_avx512_vnni.o: SANITIZERS += -fno-sanitize=all -O1
endif
endif
isa = $(FLAGS_$(basename $(notdir $(1))))

include kernels/cuda/cuda.mk

sources = $(filter-out $(FOREIGN) $(CUDA_UNUSED),$(sort $(shell find $(1) -name '*.c')))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out %/main.c,$(call sources,$(1))))
C_SOURCES := $(call sources,proto client daemon kernels tests)
FORMATTED = $(shell find proto client daemon kernels tests -regex '.*\.\([ch]\|cc\|cuh?\)')
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
FUZZERS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/fuzz_*.c))
TEST_SUPPORT := $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c)))
ARCHIVES := $(BUILD)/libdaemon.a $(BUILD)/libclient.a

# Parallel, unless packages must be installed first: then the rest runs in a second, parallel make.
ifeq ($(filter deps clean,$(MAKECMDGOALS)),)
MAKEFLAGS += $(if $(filter 0,$(MAKELEVEL)),-j$(shell nproc))
build = @:
all: $(BUILD)/moed $(BUILD)/moe $(BUILD)/man/moed.1 $(BUILD)/man/moe.1
test-programs: all $(UNIT_TESTS) $(BUILD)/tests/sim/test_schedules
else
build = @$(MAKE) --no-print-directory -j$(shell nproc) $@
endif

.PHONY: all deps run test test-programs check lint-python bench soak soak-one fuzz fuzzers lint format install uninstall deb clean help
.SECONDARY:

all: ## build build/moed and build/moe
	$(build)

test-programs:
	$(build)

deps: ## install the system packages (Debian, Ubuntu); before run, install or deb, not those of the tests
	@dpkg-query -W -f '$${db:Status-Status}\n' $(PACKAGES) 2>&1 | grep -qvx installed || exit 0; \
	sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); set -x; $$sudo apt-get update && \
	$$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $(PACKAGES)

run: all ## pull MODEL and answer PROMPT
	$(BUILD)/moe run "$$MODEL" "$$PROMPT"
export MODEL PROMPT

PYTEST = MOE_BUILD=$(abspath $(BUILD)) TSAN_OPTIONS=suppressions=$(abspath tests/tsan.supp) \
	$(PYTHON) -m pytest -q

test: test-programs ## run the unit and end-to-end tests, or with MARKERS those of pytest.ini that it selects
	$(PYTEST) -n $(TEST_JOBS) -m '$(MARKERS)' --ignore=tests/clients $(PYTEST_FLAGS)

check: ## the gate before a commit: build with -Werror, lint, and test the reference and this machine's best kernels
	@$(MAKE) --no-print-directory -j$(shell nproc) WERROR=1 test-programs lint lint-python
	@$(MAKE) --no-print-directory WERROR=1 test MARKERS='not lesser_isa'

bench: all ## time the GGUF FILES against the llama-bench of LLAMA and of IK; BENCH_FLAGS=--help has more
	$(PYTHON) tests/bench/peers.py --moed $(BUILD)/moed $(if $(LLAMA),--llama $(LLAMA)) $(if $(IK),--ik $(IK)) $(BENCH_FLAGS) $(FILES)

soak: ## crowd three daemons at once for SOAK_MINUTES: a plain one, and two with sanitizers (needs clang)
	$(MAKE) BUILD=$(BUILD)/asan CC=clang SANITIZE=address,undefined soak-one & address=$$!; \
	$(MAKE) BUILD=$(BUILD)/tsan CC=clang SANITIZE=thread soak-one & thread=$$!; \
	$(MAKE) soak-one; plain=$$?; wait $$address; address=$$?; wait $$thread && test $$plain$$address = 00

soak-one: all
	SOAK_SECONDS=$$((60 * $(SOAK_MINUTES))) $(PYTEST) -s tests/e2e/test_soak.py

fuzz: ## fuzz each parser for FUZZ_SECONDS (needs clang)
	$(MAKE) BUILD=$(BUILD)/fuzz CC=clang CFLAGS='-O1 -g1' SANITIZE=fuzzer-no-link,address,undefined fuzzers
	set -e; for name in $(notdir $(FUZZERS)); do \
		corpus=$(BUILD)/fuzz/corpus/$$name; mkdir -p $$corpus; echo $$name; \
		$(BUILD)/fuzz/tests/fuzz/$$name -max_total_time=$(FUZZ_SECONDS) -timeout=20 -artifact_prefix=$$corpus- \
			$$corpus $$(ls -d tests/fuzz/seeds/$${name#fuzz_} 2>/dev/null) 2>$$corpus.log || \
			{ tail -n 60 $$corpus.log; exit 1; }; \
	done

fuzzers: $(FUZZERS)

lint: $(C_SOURCES:%=$(BUILD)/tidy/%.ok) ## check all C with clang-format and clang-tidy
	@clang-format --dry-run -Werror $(FORMATTED)

lint-python: $(BUILD)/venv/installed ## check all Python with ruff, and what is not a test with mypy
	@$(BUILD)/venv/bin/ruff check --quiet .
	@$(BUILD)/venv/bin/ruff format --quiet --check .
	@$(BUILD)/venv/bin/mypy tests/reference tests/bench

$(BUILD)/venv/installed: .ci/requirements.txt
	$(PYTHON) -m venv $(@D) && $(@D)/bin/pip install --quiet -r $< && touch $@

format: ## lay out all C with clang-format
	@clang-format -i $(FORMATTED)

include systemd/install.mk

clean: ## remove what was built
	rm -rf $(BUILD)

help: ## list these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(filter-out %.d,$(MAKEFILE_LIST)) | expand -t 12

$(BUILD)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(CC) $(LANGUAGE) $(CPPFLAGS) $(CFLAGS) $(SANITIZERS) $(KERNEL_FLAGS) $(call isa,$<) -MMD -MP -c -o $@ $<

$(BUILD)/tidy/%.c.ok: %.c $(BUILD)/obj/%.o .clang-tidy
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- $(LANGUAGE) $(call isa,$<) 2>$@.log || { cat $@.log; exit 1; }
	@touch $@

$(BUILD)/libdaemon.a: $(call objects,daemon kernels proto) $(CUDA_OBJECTS)
$(BUILD)/libclient.a: $(call objects,client proto)
$(ARCHIVES):
	@rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/moed: $(BUILD)/obj/daemon/main.o $(BUILD)/libdaemon.a
	@echo "LD $@"
	@$(LINK) $(call libs,$(DAEMON_LIBS))

$(BUILD)/moe: $(BUILD)/obj/client/main.o $(BUILD)/libclient.a
	@echo "LD $@"
	@$(LINK) $(call libs,$(CLIENT_LIBS))

$(BUILD)/tests/unit/%: $(BUILD)/obj/tests/unit/%.o $(TEST_SUPPORT) $(ARCHIVES)
	@mkdir -p $(@D)
	@$(LINK) $(call libs,$(DAEMON_LIBS) libedit cmocka)

# Its own objects come first, and so stand in for those of the archive and of libuv.
$(BUILD)/tests/sim/test_schedules: $(call objects,tests/sim) $(TEST_SUPPORT) $(BUILD)/libdaemon.a
	@mkdir -p $(@D)
	@$(LINK) $(call libs,$(DAEMON_LIBS) cmocka)

$(BUILD)/tests/fuzz/%: $(BUILD)/obj/tests/fuzz/%.o $(ARCHIVES)
	@mkdir -p $(@D)
	@$(LINK) -fsanitize=fuzzer $(call libs,$(DAEMON_LIBS) libedit)

-include tests/cuda-emu/emu.mk tests/gpu/check.mk tests/clients/clients.mk
-include $(CUDA_OBJECTS:.o=.d) $(C_SOURCES:%.c=$(BUILD)/obj/%.d)
