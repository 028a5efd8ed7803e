# Targets are described in docs/development.md.

BUILD ?= build
CFLAGS ?= -O3 -g
PACKAGES := jansson libpcre2-8 libxxhash yaml-0.1 zlib libcrypto
DEBIAN_PACKAGES := build-essential pkg-config libjansson-dev libpcre2-dev libxxhash-dev libyaml-dev \
                   zlib1g-dev libssl-dev libcmocka-dev $(DEBIAN_EXTRA)

WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wstrict-prototypes -Wmissing-prototypes \
            -Wno-missing-field-initializers -Wno-psabi
# Contraction is off so that every instruction set rounds alike. The pkg-config calls wait until `setup` has run.
LANGUAGE = -std=gnu23 -D_GNU_SOURCE -I. -fopenmp -ffp-contract=off -fno-math-errno -fsigned-char $(WARNINGS) \
           -fPIC -fno-semantic-interposition $(shell pkg-config --cflags $(PACKAGES))
LDLIBS = $(shell pkg-config --libs $(PACKAGES)) -lm

# Every *.simd.c is compiled once for each of these.
ISAS := plain wide
ISA_FLAGS_plain := -DSIMD_GENERIC=4
ISA_FLAGS_wide := -DSIMD_GENERIC=16 -O1
MACHINE := $(shell uname -m)
ifeq ($(MACHINE),aarch64)
ISAS += neon
ISA_FLAGS_neon := -march=armv8.2-a+dotprod
else ifeq ($(MACHINE),x86_64)
ISAS += avx2 avx512 avx512bf16
ISA_FLAGS_avx2 := -mavx2 -mfma -mf16c
ISA_FLAGS_avx512 := $(ISA_FLAGS_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
ISA_FLAGS_avx512bf16 := $(ISA_FLAGS_avx512) -mavx512bf16
endif

LAYERS := common formats converters engine quant verify
SIMD_SOURCES := $(sort $(shell find $(LAYERS) -name '*.simd.c'))
LIB_SOURCES := $(filter-out $(SIMD_SOURCES) engine/cuda/module/%,$(sort $(shell find $(LAYERS) -name '*.c')))
LIB_OBJECTS := $(LIB_SOURCES:%.c=$(BUILD)/obj/%.o) $(foreach isa,$(ISAS),$(SIMD_SOURCES:%.simd.c=$(BUILD)/obj/%.$(isa).o))
LIBRARY := $(BUILD)/obj/layers.a

COMMANDS := convert quantize imatrix perplexity inspect
TOOLS := $(COMMANDS:%=$(BUILD)/bin/ingot-%)
JOBS := $(BUILD)/obj/jobs.a

VERSION := $(shell sed -n 's/.*INGOT_VERSION "\(.*\)"/\1/p' common/base.h)
SONAME := libingot.so.0
PUBLIC_LIBRARY := $(BUILD)/lib/$(SONAME)

# The CUDA module is loaded from ../lib, unless LD_LIBRARY_PATH has one.
RUNPATH := -Wl,--enable-new-dtags,-rpath,
LINK = mkdir -p $(@D) && $(CC) $(CFLAGS) -fopenmp $(RUNPATH)'$$ORIGIN/../lib' $(LDFLAGS) -o $@ $^ $(LDLIBS)

.PHONY: all setup compiler demo clean
.SECONDARY:
.DELETE_ON_ERROR:

all: $(TOOLS) $(PUBLIC_LIBRARY)

setup:
	@dpkg -s $(DEBIAN_PACKAGES) >/dev/null 2>&1 || { \
	    sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
	    $$sudo apt-get update && $$sudo apt-get install -y --no-install-recommends $(DEBIAN_PACKAGES); }

# `make -j setup demo` must not compile before the packages are there.
compiler: $(filter setup,$(MAKECMDGOALS))
	@[ "$$($(CC) -dumpversion | cut -d. -f1)" -ge 16 ] || { echo "Ingot needs GCC 16 or later: set CC to one." >&2; exit 1; }

$(BUILD)/obj/%.o: %.c Makefile | compiler
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(CFLAGS) -MMD -MP -c -o $@ $<

define isa_rule
$$(BUILD)/obj/%.$(1).o: %.simd.c Makefile | compiler
	@mkdir -p $$(@D)
	$$(CC) $$(LANGUAGE) $$(CFLAGS) -DISA_TARGET=$(1) $$(ISA_FLAGS_$(1)) -MMD -MP -c -o $$@ $$<
endef
$(foreach isa,$(ISAS),$(eval $(call isa_rule,$(isa))))

$(LIBRARY): $(LIB_OBJECTS)
$(JOBS): $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out $(COMMANDS:%=tools/%.c),$(wildcard tools/*.c)))
$(LIBRARY) $(JOBS):
	@mkdir -p $(@D) && rm -f $@
	$(AR) qcs $@ $^

$(BUILD)/bin/ingot-%: $(BUILD)/obj/tools/%.o $(JOBS) $(LIBRARY)
	$(LINK)

# It exports nothing of the archives.
$(PUBLIC_LIBRARY): $(BUILD)/obj/tools/library/ingot.o $(JOBS) $(LIBRARY)
	$(LINK) -shared -Wl,-soname,$(SONAME),--exclude-libs,ALL

DEMO := $(BUILD)/demo
demo: $(TOOLS)
	@mkdir -p $(DEMO)
	$(BUILD)/bin/ingot-convert tests/data/tiny-moe --outfile $(DEMO)/tiny-moe-BF16.gguf --force
	$(BUILD)/bin/ingot-quantize --force $(DEMO)/tiny-moe-BF16.gguf $(DEMO)/tiny-moe-Q4_K_M.gguf Q4_K_M
	$(BUILD)/bin/ingot-perplexity -m $(DEMO)/tiny-moe-Q4_K_M.gguf --reference tests/data/tiny-moe \
	    -f tests/data/sample.txt --max-kld 0.05

clean:
	rm -rf $(BUILD)

include engine/cuda/cuda.mk
include tools/package/package.mk
include tests/tests.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
