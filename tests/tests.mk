# Tests, checks and benchmarks. Included by the Makefile.

.PHONY: test sanitize lint format oracles interop acceptance bench gpu-bundle

CLANG ?= clang-22
CLANG_FORMAT ?= clang-format-22
CLANG_TIDY ?= clang-tidy-22

TEST_SUPPORT := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/support/*.c))
TESTS := $(patsubst tests/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/*_test.c tests/cli/*_test.c tests/gpu/*_test.c))

$(BUILD)/tests/%_test: $(BUILD)/obj/tests/%_test.o $(TEST_SUPPORT) $(LIBRARY)
	$(LINK) $(shell pkg-config --libs cmocka)

$(BUILD)/tests/cli/library_test: $(BUILD)/obj/tests/cli/library_test.o $(TEST_SUPPORT) $(PUBLIC_LIBRARY) $(LIBRARY)
	$(LINK) $(RUNPATH)$(abspath $(BUILD)/lib) $(shell pkg-config --libs cmocka)

FAULTS := $(BUILD)/tests/faults.so
$(FAULTS): tests/faults/faults.c | compiler
	@mkdir -p $(@D)
	$(CC) -std=gnu23 -D_GNU_SOURCE $(WARNINGS) -O1 -shared -fPIC -o $@ $<

# It switches stacks, which AddressSanitizer cannot follow. A GPU faults on a misaligned address, so the mock does too.
MOCK_GPU := $(BUILD)/tests/mock/libingot-cuda.so
$(MOCK_GPU): $(wildcard tests/gpu/mock* engine/cuda/kernels/*.h formats/layout/*.h engine/*.h engine/cuda/*.h) | compiler
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) -O3 -march=native -g1 $(filter -Werror,$(CFLAGS)) -fno-strict-aliasing -fcf-protection=none -shared -fPIC \
	    -fsanitize=alignment -fsanitize-undefined-trap-on-error -o $@ $(filter %.c,$^) -lm

WITH_TOOLS := PATH="$(abspath $(BUILD)/bin):$$PATH" FAULTS=$(abspath $(FAULTS))

# With -j, the programs run side by side, so their idle threads must not spin.
test: $(TESTS:%=run/%)
run/%: % $(TOOLS) $(FAULTS) $(MOCK_GPU)
	@$(WITH_TOOLS) OMP_WAIT_POLICY=passive LD_LIBRARY_PATH=$(abspath $(dir $(MOCK_GPU))) $<

SANITIZERS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all

# The solver is checked as the vector targets compile it. Its generic builds would take minutes to instrument.
$(foreach isa,plain wide,%/solver.$(isa).o %/feedback.$(isa).o): override CFLAGS += -fno-sanitize=all
# Products are checked the other way round, since they would be most of the tests' time.
$(foreach isa,$(filter-out plain wide,$(ISAS)),%/product.$(isa).o): override CFLAGS += -O3 -fno-sanitize=all
sanitize:
	ASAN_OPTIONS=exitcode=99:verify_asan_link_order=0 UBSAN_OPTIONS=exitcode=99 $(MAKE) BUILD=$(BUILD)/sanitize CFLAGS="-O1 -g1 -Werror $(SANITIZERS)" test

# The oracles, and large files that benchmarks make, are kept outside the tree.
CACHE ?= $(HOME)/.cache/ingot
SHARED ?= ../shared
ORACLES := $(CACHE)/oracles-$(shell cat tests/interop/environment.yml tests/interop/requirements.txt | cksum | cut -d' ' -f1)
KT_PACKAGES := kt-kernel==0.7.2 gguf==0.19.0 safetensors==0.8.0 numpy==2.4.6 pyyaml==6.0.3
KT_ORACLE := $(CACHE)/kt-kernel-$(shell echo $(KT_PACKAGES) | cat - tests/interop/kt-environment.yml | cksum | cut -d' ' -f1)
LLM_COMPRESSOR := $(ORACLES)/llmcompressor-0.15.0
PYTHON := INGOT_KT=$(KT_ORACLE) INGOT_LLM_COMPRESSOR=$(LLM_COMPRESSOR) \
          INGOT_BUILD=$(BUILD) INGOT_SHARED=$(SHARED) INGOT_CACHE=$(CACHE) PYTHONPATH=tests/support:tests/interop \
          PYTHONDONTWRITEBYTECODE=1 $(ORACLES)/bin/python

oracles: $(ORACLES)/installed $(KT_ORACLE)/installed
$(KT_ORACLE)/installed: | $(ORACLES)/installed
	micromamba create --yes --prefix $(KT_ORACLE) --file tests/interop/kt-environment.yml
	$(KT_ORACLE)/bin/python -m pip install --quiet --no-deps $(KT_PACKAGES)
	touch $@
$(ORACLES)/installed:
	micromamba create --yes --prefix $(ORACLES) --file tests/interop/environment.yml
	$(ORACLES)/bin/python -m pip install --quiet --requirement tests/interop/requirements.txt
	touch $@

$(LLM_COMPRESSOR)/installed: | $(ORACLES)/installed
	$(ORACLES)/bin/python -m venv --system-site-packages $(@D)
	$(@D)/bin/python -m pip install --quiet $(subst -,==,$(notdir $(@D)))
	touch $@

PROBES := $(BUILD)/tests/ingot_probe $(BUILD)/tests/llama_probe

$(BUILD)/tests/ingot_probe: $(BUILD)/obj/tests/interop/ingot_probe.o $(BUILD)/obj/tests/support/logits.o $(LIBRARY)
	$(LINK)

$(BUILD)/tests/llama_probe: tests/interop/llama_probe.c tests/interop/probe_io.h $(ORACLES)/installed
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -Wall -Wextra -I. -idirafter $(ORACLES)/include -o $@ $< $(ORACLES)/lib/libllama.so \
	    -Wl,-rpath,$(ORACLES)/lib -Wl,--allow-shlib-undefined

$(BUILD)/tests/native_probe: tests/interop/llama_probe.c tests/interop/probe_io.h $(LLAMA_CPP)/build/bin/libllama.so
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -I. -I$(LLAMA_CPP)/include -I$(LLAMA_CPP)/ggml/include -o $@ $< $(LLAMA_CPP)/build/bin/libllama.so \
	    -Wl,-rpath,$(abspath $(LLAMA_CPP))/build/bin

interop: all $(PAGES) $(COMPLETIONS) $(PROBES) oracles
	$(PYTHON) -m pytest tests/interop $(ARGS)

# The vector kernels read no file, and come from the ordinary build.
FUZZER := $(BUILD)/fuzz/fuzz
FUZZ_FLAGS := -O1 -g1 -Wno-pass-failed $(SANITIZERS)
$(BUILD)/fuzz/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CLANG) $(LANGUAGE) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MMD -MP -c -o $@ $<
$(FUZZER): $(patsubst %.c,$(BUILD)/fuzz/%.o,$(LIB_SOURCES) tests/fuzz/fuzz.c tests/support/logits.c) $(LIBRARY)
	$(CLANG) $(FUZZ_FLAGS) -fsanitize=fuzzer -fopenmp -o $@ $^ $(LDLIBS)
-include $(shell find $(BUILD)/fuzz -name '*.d' 2>/dev/null)

acceptance: deb $(PROBES) $(if $(LLAMA_CPP),$(BUILD)/tests/native_probe) $(LLM_COMPRESSOR)/installed \
            $(FUZZER) $(FAULTS) $(BUILD)/tests/cli/resume_test
	$(WITH_TOOLS) INGOT_LLAMA_CPP=$(LLAMA_CPP) $(PYTHON) -m pytest -s tests/acceptance $(ARGS)

$(BUILD)/tests/many_cores.so: tests/bench/many_cores.c | compiler
	@mkdir -p $(@D)
	$(CC) -std=gnu23 -D_GNU_SOURCE -Wall -Wextra -O1 -fopenmp -shared -fPIC -o $@ $<
$(BUILD)/tests/ceiling: tests/bench/ceiling.c | compiler
	@mkdir -p $(@D)
	$(CC) -std=gnu23 $(WARNINGS) -O2 -march=native --param avoid-fma-max-bits=0 -fopenmp -o $@ $<

bench: $(TOOLS) $(addprefix $(BUILD)/tests/,ingot_probe many_cores.so ceiling) $(LLM_COMPRESSOR)/installed
	$(PYTHON) tests/bench/bench.py $(if $(LLAMA_CPP),--llama-cpp $(LLAMA_CPP)) $(if $(IK),--ik $(IK)) $(ARGS)

GPU_PROGRAMS := $(filter $(BUILD)/tests/gpu/%,$(TESTS)) $(BUILD)/tests/gpu/bench
$(BUILD)/tests/gpu/bench: $(BUILD)/obj/tests/gpu/bench.o $(TEST_SUPPORT) $(LIBRARY)
	$(LINK) $(shell pkg-config --libs cmocka)

# It takes every library but the C library's and CUDA's.
BUNDLE := $(BUILD)/gpu-bundle
gpu-bundle: $(TOOLS) $(CUDA_MODULE) $(GPU_PROGRAMS)
	rm -rf $(BUNDLE) && mkdir -p $(BUNDLE)/bin $(BUNDLE)/lib $(BUNDLE)/tests
	install -s $(TOOLS) $(BUNDLE)/bin
	install -s $(GPU_PROGRAMS) $(BUNDLE)/tests
	install -s $(CUDA_MODULE) $(BUNDLE)/lib
	cp -L $$(ldd $(TOOLS) $(GPU_PROGRAMS) | awk '/=>/ && !/lib(c|m|dl|pthread)\.so/ { print $$3 }' | sort -u) $(BUNDLE)/lib
	cp -r tests/data tests/gpu/transformers_peer.py $(BUNDLE)/tests
	cp tests/gpu/gpu-check verify/default_text/CREDITS.md $(BUNDLE)

C_FILES := $(sort $(shell find $(LAYERS) tools tests docs -name '*.[ch]' -o -name '*.cu'))

format: oracles
	$(CLANG_FORMAT) -i $(C_FILES)
	$(ORACLES)/bin/ruff format --no-cache tests

# Vector code is checked as each kind of target compiles it.
TIDY_ISAS := $(filter plain avx2 avx512bf16,$(ISAS))
TIDY = $(CLANG_TIDY) --quiet $(1) -- $(LANGUAGE) $(CUDA_FLAGS) -idirafter tools/library -idirafter $(ORACLES)/include
TIDY_JOBS := $(addprefix tidy/,$(filter-out $(SIMD_SOURCES),$(filter %.c,$(C_FILES)))) $(addprefix tidy-simd/,$(TIDY_ISAS))

tidy/%: oracles
	@$(call TIDY,$*)
tidy/engine/cuda/module/driver.c: $(KERNEL_IMAGE)
tidy-simd/%:
	@$(call TIDY,$(SIMD_SOURCES)) -DISA_TARGET=$* $(ISA_FLAGS_$*)

lint: oracles $(TIDY_JOBS)
	$(CLANG_FORMAT) --dry-run --Werror $(C_FILES)
	tests/check-layers.sh $(LAYERS) tools tests
	$(ORACLES)/bin/ruff check --no-cache tests
	$(ORACLES)/bin/ruff format --no-cache --check tests
