# The CUDA backend, which is built if there is an nvcc. NVCC= leaves it out, and CUDA_ARCHS=90 is a quick build.

# `sudo make install` has another PATH, and must not build again without the GPU.
CUDA_STAMP := $(BUILD)/cuda-choice
ifeq ($(MAKECMDGOALS) $(wildcard $(CUDA_STAMP)),install $(CUDA_STAMP))
NVCC ?= $(filter %nvcc,$(file <$(CUDA_STAMP)))
CUDA_ARCHS ?= $(filter-out %nvcc,$(file <$(CUDA_STAMP)))
endif

# A package is for other machines too. CUDA 12.8 and 12.9 know the RTX 50 cards, and accept drivers that 13 refuses.
ifneq ($(filter deb,$(MAKECMDGOALS)),)
PACKAGE_NVCC := $(lastword $(sort $(wildcard /usr/local/cuda-12.[89]/bin/nvcc)))
endif

NVCC ?= $(if $(SANITIZE),,$(or $(PACKAGE_NVCC),$(shell command -v nvcc),$(wildcard /usr/local/cuda/bin/nvcc)))
CUDA_KERNELS := $(wildcard kernels/cuda/*/*.cu)
CUDA_HOST := $(filter-out %/absent.c,$(wildcard kernels/cuda/*.c kernels/cuda/*/*.c))

ifeq ($(NVCC),)
CUDA_UNUSED := $(CUDA_HOST)
else
CUDA_UNUSED := kernels/cuda/absent.c
CUDA_ARCHS ?= $(filter $(subst sm_,,$(shell $(NVCC) --list-gpu-code)),80 86 89 90 120)
CUDA_OBJECTS := $(CUDA_KERNELS:%=$(BUILD)/obj/%.o)

# nvcc knows where its own headers and libraries are.
CUDA_PATHS := $(subst ",,$(shell $(NVCC) --dryrun -c none.cu 2>&1 | sed -n 's/^.. \(INCLUDES\|LIBRARIES\)=//p'))
CUDA_INCLUDES := $(patsubst -I%,-isystem %,$(filter -I%,$(CUDA_PATHS)))
CUDA_LIBS := $(filter-out %/stubs,$(filter -L%,$(CUDA_PATHS))) -lcudart_static -lstdc++ -ldl -lrt
endif

# There is one PTX for the architectures before sm_90, and one for the rest, whose launches can overlap. The later is embedded
# for cards that are not listed. With WERROR, a spill or a stack frame fails the build.
ptx_for = $(if $(filter 80 86 87 88 89,$(1)),compute_80,compute_90)
CUDA_PTX = $(lastword $(sort $(foreach arch,$(CUDA_ARCHS),$(call ptx_for,$(arch)))))
NVCC_FLAGS = -std=c++17 -O3 -I. -lineinfo -gencode arch=$(CUDA_PTX),code=$(CUDA_PTX) \
	$(foreach arch,$(CUDA_ARCHS),-gencode arch=$(call ptx_for,$(arch)),code=sm_$(arch)) \
	-Xptxas --warn-on-spills,--warn-on-local-memory-usage \
	$(if $(WERROR),-Werror all-warnings)

.PHONY: cuda
cuda: $(CUDA_OBJECTS) ## compile the CUDA kernels, or fail if there is no nvcc
	@test -n "$(NVCC)" || { echo "There is no nvcc: install the CUDA toolkit, or name one in NVCC"; exit 1; }

# The stamp is rewritten when the choice changes, which rebuilds what depends on that.
$(shell mkdir -p $(BUILD) && echo $(NVCC) $(CUDA_ARCHS) | { cmp -s - $(CUDA_STAMP) || echo $(NVCC) $(CUDA_ARCHS) >$(CUDA_STAMP); })
$(CUDA_STAMP):
	@mkdir -p $(@D) && touch $@
$(BUILD)/obj/kernels/cuda/absent.o: $(CUDA_STAMP)

$(BUILD)/obj/%.cu.o: %.cu kernels/cuda/cuda.mk $(CUDA_STAMP)
	@mkdir -p $(@D)
	@echo "CU $<"
	@$(NVCC) $(NVCC_FLAGS) -MMD -MP -MF $(@:.o=.d) -c -o $@ $<
