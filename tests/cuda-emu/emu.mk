# The daemon on an emulated GPU; see README.md here. Another program for it links EMU_OBJECTS ahead of libdaemon.a, and
# EMU_LIBS after. Any .c or .cu file is compiled for it as $(BUILD)/emu/obj/FILE.o, suffix and all.

EMU := tests/cuda-emu
EMU_SOURCES := $(wildcard $(EMU)/*.cc)
EMU_RUNTIME := $(EMU_SOURCES:%=$(BUILD)/emu/obj/%.o)
EMU_OBJECTS := $(EMU_RUNTIME) $(patsubst %,$(BUILD)/emu/obj/%.o,$(CUDA_HOST) $(CUDA_KERNELS))
EMU_LIBS := -lstdc++ -lm -pthread
EMU_TRIALS := $(wildcard $(EMU)/trials/*.cu) tests/gpu/wrappers.cu
EMU_INCLUDES := -iquote $(EMU)/include -I $(EMU)/include

EMU_CLANG := $(findstring clang,$(CC))

# Not AVX-512, whose registers a switch of fibers does not keep.
EMU_ISA := $(if $(shell grep -m 1 -sw avx2 /proc/cpuinfo),-mavx2 -mfma -mf16c -mbmi2)
EMU_LANGUAGE := -x c++ -std=gnu++17 -fno-exceptions -fno-strict-aliasing -fno-math-errno $(EMU_INCLUDES) -iquote . \
	$(EMU_ISA) $(filter-out %-prototypes,$(WARNINGS)) -Wno-psabi \
	$(if $(findstring address,$(SANITIZE)),-DEMU_ADDRESS_SANITIZER) \
	$(if $(findstring thread,$(SANITIZE)),-DEMU_THREAD_SANITIZER)
EMU_KERNEL_LANGUAGE := $(EMU_LANGUAGE) -include $(EMU)/builtins.h -Wno-unknown-pragmas \
	$(if $(EMU_CLANG),-Wno-pass-failed)

# Two of clang's checks need a library that only C++ programs get. And kernels run on one thread, whose fibers would
# only confuse ThreadSanitizer.
EMU_SANITIZERS := $(SANITIZERS) $(if $(EMU_CLANG),-fno-sanitize=function -fno-sanitize=vptr)
EMU_CARD_SANITIZERS := $(if $(findstring thread,$(SANITIZE)),,$(EMU_SANITIZERS))
EMU_CARD := $(patsubst %,$(BUILD)/emu/obj/$(EMU)/%.cc.o,card copies faults fiber grid warp)

# Only the card's side is worth optimising. The rest, like the trials, would take far longer to compile than to run.
EMU_FLAGS = -O0 $(EMU_SANITIZERS)
$(EMU_CARD): EMU_FLAGS = -O3 -ffp-contract=fast $(EMU_CARD_SANITIZERS)
$(EMU_TRIALS:%=$(BUILD)/emu/obj/%.o): EMU_FAST_BUILD := -O0

# Unrolled and instrumented, one file of kernels takes clang four minutes.
ifneq ($(and $(EMU_CLANG),$(SANITIZE)),)
EMU_FAST_BUILD := -O1 -fno-inline-functions -mllvm -pragma-unroll-threshold=0
endif

.PHONY: emu
emu: ## build build/emu/moed, the daemon on an emulated GPU
	$(build)

ifeq ($(filter deps clean,$(MAKECMDGOALS)),)
emu: $(BUILD)/emu/moed $(BUILD)/emu/moe
test-programs: emu $(BUILD)/emu/trials
endif

$(BUILD)/emu/obj/%.c.o: %.c $(EMU)/emu.mk
	@mkdir -p $(@D)
	@echo "CC $< (emulated)"
	@$(CC) $(EMU_INCLUDES) $(LANGUAGE) $(CPPFLAGS) $(CFLAGS) $(SANITIZERS) -MMD -MP -c -o $@ $<

$(BUILD)/emu/obj/%.cc.o: %.cc $(EMU)/emu.mk
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(CC) $(EMU_LANGUAGE) $(CPPFLAGS) $(CFLAGS) $(EMU_FLAGS) -MMD -MP -c -o $@ $<

# With line numbers alone, since keeping track of variables through unrolled kernels is slow.
$(BUILD)/emu/obj/%.cu.o: %.cu $(EMU)/emu.mk
	@mkdir -p $(@D)
	@echo "CC $< (emulated)"
	@$(CC) $(EMU_KERNEL_LANGUAGE) $(CPPFLAGS) $(CFLAGS) $(EMU_CARD_SANITIZERS) $(EMU_FAST_BUILD) -g1 -fsanitize=alignment \
		-fno-sanitize-recover=alignment -MMD -MP -c -o $@ $<

$(BUILD)/emu/moed: $(BUILD)/obj/daemon/main.o $(EMU_OBJECTS) $(BUILD)/libdaemon.a
	@echo "LD $@"
	@$(LINK) $(call libs,$(DAEMON_LIBS)) $(EMU_LIBS)

$(BUILD)/emu/trials: $(EMU_TRIALS:%=$(BUILD)/emu/obj/%.o) $(EMU_RUNTIME)
	@$(LINK) $(EMU_LIBS)

# A copy, since the client starts the daemon that lies beside its own file.
$(BUILD)/emu/moe: $(BUILD)/moe
	@mkdir -p $(@D)
	@cp -f $< $@

# The analyzer takes minutes over templates. The others forbid a struct with a method, and a template's name in a macro.
EMU_CHECKS := --checks='-clang-analyzer-*,-misc-non-private-member-variables-in-classes,-bugprone-macro-parentheses'
lint: $(patsubst %,$(BUILD)/emu/tidy/%.ok,$(EMU_SOURCES) $(EMU_TRIALS) $(CUDA_KERNELS))

$(BUILD)/emu/tidy/%.ok: % $(BUILD)/emu/obj/%.o .clang-tidy
	@mkdir -p $(@D)
	@clang-tidy --quiet $(EMU_CHECKS) $< -- $(if $(filter %.cu,$<),$(EMU_KERNEL_LANGUAGE),$(EMU_LANGUAGE)) 2>$@.log || \
		{ cat $@.log; exit 1; }
	@touch $@

-include $(wildcard $(BUILD)/emu/obj/*/*/*.d $(BUILD)/emu/obj/*/*/*/*.d)
