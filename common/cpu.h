/* Instruction sets. Each `*.simd.c` is compiled once for every one and exports a table; the choice is made at run time.
 */
#ifndef INGOT_COMMON_CPU_H
#define INGOT_COMMON_CPU_H

#include "common/error.h"

enum isa {
    ISA_WIDE,        /* 16 lanes of generic vectors: runs the AVX-512 shapes anywhere, slowly */
    ISA_PLAIN,       /* 4 lanes of generic vectors */
    ISA_AVX2,        /* with FMA and F16C */
    ISA_AVX512,      /* F, BW, DQ, VL and VNNI */
    ISA_AVX512_BF16, /* the same and BF16 */
    ISA_COUNT,
};

const char *isa_name(enum isa isa);
bool isa_supported(enum isa isa);
enum isa isa_best(void);

/* Fails for an unknown name and for a set that this CPU lacks. */
bool isa_parse(const char *name, enum isa *isa, struct error *err);

/* Names a `*.simd.c` export for the target being compiled. */
#define ISA_PASTE(name, target) name##_##target
#define ISA_EXPAND(name, target) ISA_PASTE(name, target)
#define ISA_SYMBOL(name) ISA_EXPAND(name, ISA_TARGET)

/* Defines `const type *name##_for(enum isa)` over the exports called `name`. */
#ifdef __x86_64__
#define ISA_DISPATCH(type, name)                                                                                      \
    extern const type name##_wide, name##_plain, name##_avx2, name##_avx512, name##_avx512bf16;                       \
    const type *name##_for(enum isa isa)                                                                              \
    {                                                                                                                 \
        const type *const tables[] = {&name##_wide, &name##_plain, &name##_avx2, &name##_avx512, &name##_avx512bf16}; \
        return tables[isa];                                                                                           \
    }
#else
#define ISA_DISPATCH(type, name)                               \
    extern const type name##_wide, name##_plain;               \
    const type *name##_for(enum isa isa)                       \
    {                                                          \
        return isa == ISA_WIDE ? &name##_wide : &name##_plain; \
    }
#endif

#endif
