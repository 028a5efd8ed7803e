/* Macros and arithmetic used everywhere. */
#ifndef INGOT_COMMON_BASE_H
#define INGOT_COMMON_BASE_H

#include <assert.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdint.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "model files are read and written in place");

#define INGOT_VERSION "0.1.0"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* For functions that specialise on constant arguments, and loops over registers. */
#define INLINE static inline __attribute__((always_inline))
#if defined(SIMD_GENERIC) || defined(__SANITIZE_ADDRESS__) /* unrolling would only make these builds large */
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif

#define MIB ((int64_t)1 << 20)

static inline int64_t divide_up(int64_t value, int64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static inline int64_t round_up(int64_t value, int64_t multiple)
{
    return divide_up(value, multiple) * multiple;
}

#endif
