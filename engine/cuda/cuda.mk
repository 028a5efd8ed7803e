# The optional CUDA module. Included by the Makefile.

NVCC ?= $(shell command -v nvcc)
CUDA_HOME ?= $(abspath $(dir $(realpath $(NVCC)))..)
CUDA_ARCHITECTURES ?= 80 90

CUDA_MODULE := $(BUILD)/lib/libingot-cuda.so
KERNEL_IMAGE := $(BUILD)/obj/engine/cuda/module/kernels.fatbin
CUDA_FLAGS := -isystem $(CUDA_HOME)/include -DKERNEL_IMAGE='"$(abspath $(KERNEL_IMAGE))"'

.PHONY: cuda
all: $(if $(NVCC),cuda)
cuda: $(CUDA_MODULE)

# Newer GPUs compile the first architecture's PTX. nvcc is not to mind C's pragmas, nor functions that no kernel calls.
$(KERNEL_IMAGE): engine/cuda/module/kernels.cu engine/cuda/cuda.mk | compiler
	@mkdir -p $(@D)
	$(or $(NVCC),nvcc) -fatbin -I. -DNDEBUG -diag-suppress 161,177,1675 $(if $(filter -Werror,$(CFLAGS)),-Werror all-warnings) \
	    $(foreach number,$(CUDA_ARCHITECTURES),-gencode arch=compute_$(firstword $(CUDA_ARCHITECTURES)),code=sm_$(number)) \
	    -gencode arch=compute_$(firstword $(CUDA_ARCHITECTURES)),code=compute_$(firstword $(CUDA_ARCHITECTURES)) \
	    -MMD -MP -MF $(@:.fatbin=.d) -o $@ $<

# The image depends on every header that the driver does, but its own.
$(CUDA_MODULE): engine/cuda/module/driver.c engine/cuda/driver.h $(KERNEL_IMAGE)
	@mkdir -p $(@D)
	$(CC) -std=gnu23 -I. $(WARNINGS) $(CFLAGS) $(CUDA_FLAGS) -shared -fPIC $(LDFLAGS) -o $@ $< -Wl,--no-undefined \
	    -L$(CUDA_HOME)/lib64 -L$(CUDA_HOME)/lib64/stubs $(RUNPATH)$(CUDA_HOME)/lib64 -lcuda -lcublas
