/* The primitives of common/simd.h on AVX2 with FMA and F16C. */
#include <immintrin.h>

#define SIMD_REGISTERS 16

INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vfloat v_if_less(vfloat a, vfloat b, vfloat x, vfloat y)
{
    return _mm256_blendv_ps(y, x, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

INLINE vfloat v_min(vfloat a, vfloat b)
{
    return _mm256_min_ps(a, b);
}

INLINE vfloat v_max(vfloat a, vfloat b)
{
    return _mm256_max_ps(a, b);
}

INLINE vint v_min_signed(vint a, vint b)
{
    return (vint)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

INLINE vuint v_min_unsigned(vuint a, vuint b)
{
    return (vuint)_mm256_min_epu32((__m256i)a, (__m256i)b);
}

INLINE vfloat v_round(vfloat v)
{
    return _mm256_round_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE vfloat v_sqrt(vfloat v)
{
    return _mm256_sqrt_ps(v);
}

INLINE vfloat v_lookup8(const float *table, vint index)
{
    return _mm256_permutevar8x32_ps(v_load(table), (__m256i)index);
}

INLINE vfloat v_lookup(const float *table, vint index)
{
    return _mm256_blendv_ps(v_lookup8(table, index), v_lookup8(table + 8, index), (vfloat)((vuint)index << 28));
}

INLINE vint v_lookup_bytes(const int8_t *table, vint indices)
{
    __m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return (vint)_mm256_shuffle_epi8(both, (__m256i)indices);
}

INLINE vfloat v_load_f16(const void *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

INLINE void v_store_f16(void *to, vfloat v)
{
    _mm_storeu_si128(to, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void v_store_bytes(int8_t *to, vint v)
{
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
    _mm_storel_epi64((void *)to, _mm_packs_epi16(words, words));
}

INLINE void v_transpose(vfloat *v)
{
    vfloat t[8];
    UNROLL
    for (int i = 0; i < 8; i += 4) {
        vfloat low01 = _mm256_unpacklo_ps(v[i], v[i + 1]), low23 = _mm256_unpacklo_ps(v[i + 2], v[i + 3]);
        vfloat high01 = _mm256_unpackhi_ps(v[i], v[i + 1]), high23 = _mm256_unpackhi_ps(v[i + 2], v[i + 3]);
        t[i] = _mm256_shuffle_ps(low01, low23, 0x44);
        t[i + 1] = _mm256_shuffle_ps(low01, low23, 0xEE);
        t[i + 2] = _mm256_shuffle_ps(high01, high23, 0x44);
        t[i + 3] = _mm256_shuffle_ps(high01, high23, 0xEE);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        v[i] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x20);
        v[i + 4] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x31);
    }
}

/* Byte products come in 16-bit sums here, and the caller must widen them before they can overflow. */
#define SIMD_NARROW_DOT

/* Each 16-bit half of a lane: two products of unsigned and signed bytes. */
INLINE vint v_dot2(vint u, vint s)
{
    return (vint)_mm256_maddubs_epi16((__m256i)u, (__m256i)s);
}

/* The same for two signed operands; `s` must not hold -128. */
INLINE vint v_dot2_signed(vint w, vint s)
{
    return v_dot2((vint)_mm256_abs_epi8((__m256i)w), (vint)_mm256_sign_epi8((__m256i)s, (__m256i)w));
}

/* The empty statement keeps GCC from regrouping a chain of sums into a tree that spills registers. */
INLINE vint v_add_halves(vint a, vint b)
{
    vint sum = (vint)_mm256_add_epi16((__m256i)a, (__m256i)b);
    __asm__("" : "+x"(sum));
    return sum;
}

/* `sum` plus both 16-bit halves of each lane. */
INLINE vint v_add_widened(vint sum, vint halves)
{
    sum += (vint)_mm256_madd_epi16((__m256i)halves, _mm256_set1_epi16(1));
    __asm__("" : "+x"(sum));
    return sum;
}

INLINE float v_sum(vfloat v)
{
    __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

INLINE float v_largest(vfloat v)
{
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return MAX(two[0], two[1]);
}
