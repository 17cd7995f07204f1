# The check of the CUDA backend: one program, linked for a card and for the emulator.

CHECK_OBJECTS := $(call objects,tests/gpu) $(BUILD)/obj/tests/gpu/main.o $(BUILD)/obj/tests/unit/specimens.o \
	$(filter-out $(BUILD)/obj/kernels/cuda/%,$(call objects,kernels))

$(BUILD)/tests/gpu/check: $(CHECK_OBJECTS) $(call objects,kernels/cuda) $(CUDA_OBJECTS)
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(LINK) $(CUDA_LIBS) -lm -pthread

$(BUILD)/emu/check: $(CHECK_OBJECTS) $(EMU_OBJECTS)
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(LINK) $(EMU_LIBS) -lm -pthread
