# The check of the CUDA backend: one program, linked for a card and for the emulator.

CHECK_KERNELS := $(wildcard tests/gpu/*.cu)
CHECK_OBJECTS := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/gpu/*.c) tests/unit/specimens.c) \
	$(filter-out $(BUILD)/obj/kernels/cuda/%,$(call objects,kernels))

ifeq ($(filter deps clean,$(MAKECMDGOALS)),)
test-programs: $(BUILD)/emu/check
endif

$(BUILD)/check: $(CHECK_OBJECTS) $(CHECK_KERNELS:%=$(BUILD)/obj/%.o) $(call objects,kernels/cuda) $(CUDA_OBJECTS)
	@echo "LD $@"
	@$(LINK) $(CUDA_LIBS) -lm -pthread

$(BUILD)/emu/check: $(CHECK_OBJECTS) $(CHECK_KERNELS:%=$(BUILD)/emu/obj/%.o) $(EMU_OBJECTS)
	@echo "LD $@"
	@$(LINK) $(EMU_LIBS)

-include $(CHECK_KERNELS:%=$(BUILD)/obj/%.d)
