#include "common/cpu.h"

#include <string.h>

const char *isa_name(enum isa isa)
{
    static const char *const names[ISA_COUNT] = {"wide", "plain", "avx2", "avx512", "avx512bf16"};
    return names[isa];
}

enum isa isa_best(void)
{
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return ISA_PLAIN;
    if (!__builtin_cpu_supports("avx512vnni") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return ISA_AVX2;
    return __builtin_cpu_supports("avx512bf16") ? ISA_AVX512_BF16 : ISA_AVX512;
#else
    return ISA_PLAIN;
#endif
}

bool isa_supported(enum isa isa)
{
    return isa <= isa_best();
}

bool isa_parse(const char *name, enum isa *isa, struct error *err)
{
    for (*isa = 0; *isa < ISA_COUNT; (*isa)++)
        if (strcmp(name, isa_name(*isa)) == 0)
            return isa_supported(*isa) || fail_usage(err, "this CPU does not have %s", name);
    return fail_usage(err, "unknown instruction set '%s'; choose plain, wide, avx2, avx512 or avx512bf16", name);
}
