#include "common/cpu.h"

#include <string.h>
#include <sys/auxv.h>

const char *isa_name(enum isa isa)
{
#define ISA_STRING(NAME, target, ...) #target,
    static const char *const names[] = {ISAS(ISA_STRING)};
    return names[isa];
}

enum isa isa_best(void)
{
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return ISA_PLAIN;
    if (!__builtin_cpu_supports("avx512vnni") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return ISA_AVX2;
    return __builtin_cpu_supports("avx512bf16") ? ISA_AVX512_BF16 : ISA_AVX512;
#elif defined(__aarch64__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? ISA_NEON : ISA_PLAIN;
#else
    return ISA_PLAIN;
#endif
}

static bool isa_supported(enum isa isa)
{
    return isa <= isa_best();
}

bool isa_parse(const char *name, enum isa *isa, struct error *err)
{
    for (*isa = 0; *isa < ISA_COUNT; (*isa)++)
        if (strcmp(name, isa_name(*isa)) == 0)
            return isa_supported(*isa) || fail_usage(err, "this CPU does not have %s", name);
    return fail_usage(err, "unknown instruction set '%s'; choose " ISA_NAMES, name);
}
