# The checks of the CUDA backend; see README.md here. `check` is one program, linked for a GPU and for the emulator.

CHECK_KERNELS := $(wildcard tests/gpu/*.cu)
CHECK_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/gpu/*.c) tests/unit/specimens.c) \
	$(filter-out $(BUILD)/obj/kernels/cuda/%,$(call objects,kernels))

KIT := $(BUILD)/gpu-kit

.PHONY: gpu-check gpu-kit gpu-rehearsal
gpu-check: ## check and time the CUDA backend on this machine's GPU, in under 10 minutes
	@MAKEFLAGS= tests/gpu/run $(abspath $(BUILD)/gpu-check $(KIT)) $(NVCC)

gpu-kit: $(BUILD)/moed $(BUILD)/moe ## gather build/gpu-kit, which gpu-check needs on a machine without our libraries
	@tests/gpu/make-kit $(KIT) $^

gpu-rehearsal: gpu-kit ## run gpu-check on the emulator, in a root that has only the compilers and the kit
	@tests/gpu/rehearse $(abspath $(BUILD)/gpu-rehearsal $(KIT)) $(NVCC)

ifeq ($(filter deps clean,$(MAKECMDGOALS)),)
test-programs: $(BUILD)/emu/check
endif

$(BUILD)/check: $(CHECK_OBJECTS) $(CHECK_KERNELS:%=$(BUILD)/obj/%.o) $(call objects,kernels/cuda) $(CUDA_OBJECTS)
	@echo "LD $@"
	@$(LINK) $(CUDA_LIBS) -lm -pthread

$(BUILD)/emu/check: $(CHECK_OBJECTS) $(CHECK_KERNELS:%=$(BUILD)/emu/obj/%.o) $(EMU_OBJECTS)
	@echo "LD $@"
	@$(LINK) $(EMU_LIBS)

$(BUILD)/ask_daemon: $(BUILD)/obj/tests/gpu/tools/ask_daemon.o $(BUILD)/libclient.a
	@echo "LD $@"
	@$(LINK) $(call libs,$(CLIENT_LIBS))

$(BUILD)/make_gpt_oss: $(BUILD)/obj/tests/gpu/tools/make_gpt_oss.o $(BUILD)/obj/kernels/element.o
	@echo "LD $@"
	@$(LINK) -lm

include tests/cuda-report/report.mk
-include $(CHECK_KERNELS:%=$(BUILD)/obj/%.d)
