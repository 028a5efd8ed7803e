/* Instruction sets. Each `*.simd.c` is compiled once for every one and exports a table; the choice is made at run time.
 */
#ifndef INGOT_COMMON_CPU_H
#define INGOT_COMMON_CPU_H

#include "common/error.h"

/* Each needs all that those before it do. */
#if defined(__x86_64__)
#define HARDWARE_ISAS(X, ...) \
    X(AVX2, avx2, __VA_ARGS__) X(AVX512, avx512, __VA_ARGS__) X(AVX512_BF16, avx512bf16, __VA_ARGS__)
#define ISA_NAMES "plain, wide, avx2, avx512 or avx512bf16"
#elif defined(__aarch64__)
#define HARDWARE_ISAS(X, ...) X(NEON, neon, __VA_ARGS__)
#define ISA_NAMES "plain, wide or neon"
#else
#define HARDWARE_ISAS(X, ...)
#define ISA_NAMES "plain or wide"
#endif

/* `plain` is 4 lanes of generic vectors. `wide` is 16, and runs the AVX-512 shapes anywhere, slowly. */
#define ISAS(X, ...) X(WIDE, wide, __VA_ARGS__) X(PLAIN, plain, __VA_ARGS__) HARDWARE_ISAS(X, __VA_ARGS__)

#define ISA_ENUMERATOR(NAME, ...) ISA_##NAME,
enum isa { ISAS(ISA_ENUMERATOR) ISA_COUNT };

const char *isa_name(enum isa isa);
enum isa isa_best(void);

/* Fails for an unknown name and for a set that this CPU lacks. */
bool isa_parse(const char *name, enum isa *isa, struct error *err);

/* Names a `*.simd.c` export for the target being compiled. */
#define ISA_PASTE(name, target) name##_##target
#define ISA_EXPAND(name, target) ISA_PASTE(name, target)
#define ISA_SYMBOL(name) ISA_EXPAND(name, ISA_TARGET)

/* Defines `const type *name##_for(enum isa)` over the exports called `name`. */
#define ISA_DECLARATION(NAME, target, type, name) extern const type name##_##target;
#define ISA_ADDRESS(NAME, target, name) &name##_##target,
#define ISA_DISPATCH(type, name)                                       \
    ISAS(ISA_DECLARATION, type, name)                                  \
    const type *name##_for(enum isa isa)                               \
    {                                                                  \
        static const type *const tables[] = {ISAS(ISA_ADDRESS, name)}; \
        return tables[isa];                                            \
    }

#endif
