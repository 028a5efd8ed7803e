/* The primitives of common/simd.h on AVX-512 with VNNI. */
#include <immintrin.h>

#define SIMD_REGISTERS 32

INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vfloat v_if_less(vfloat a, vfloat b, vfloat x, vfloat y)
{
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), y, x);
}

INLINE vfloat v_min(vfloat a, vfloat b)
{
    return _mm512_min_ps(a, b);
}

INLINE vfloat v_max(vfloat a, vfloat b)
{
    return _mm512_max_ps(a, b);
}

INLINE vint v_min_signed(vint a, vint b)
{
    return (vint)_mm512_min_epi32((__m512i)a, (__m512i)b);
}

INLINE vuint v_min_unsigned(vuint a, vuint b)
{
    return (vuint)_mm512_min_epu32((__m512i)a, (__m512i)b);
}

INLINE vfloat v_round(vfloat v)
{
    return _mm512_roundscale_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE vfloat v_sqrt(vfloat v)
{
    return _mm512_sqrt_ps(v);
}

INLINE vfloat v_lookup(const float *table, vint index)
{
    return _mm512_permutexvar_ps((__m512i)index, v_load(table));
}

INLINE vfloat v_lookup8(const float *table, vint index)
{
    return _mm512_permutexvar_ps((__m512i)index, _mm512_castps256_ps512(_mm256_loadu_ps(table)));
}

INLINE vint v_lookup_bytes(const int8_t *table, vint indices)
{
    return (vint)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table)), (__m512i)indices);
}

INLINE vfloat v_load_f16(const void *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

INLINE void v_store_f16(void *to, vfloat v)
{
    _mm256_storeu_si256(to, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void v_store_bytes(int8_t *to, vint v)
{
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)v));
}

INLINE void v_transpose(vfloat *v)
{
    vfloat t[16];
    UNROLL
    for (int i = 0; i < 16; i += 4) {
        vfloat low01 = _mm512_unpacklo_ps(v[i], v[i + 1]), low23 = _mm512_unpacklo_ps(v[i + 2], v[i + 3]);
        vfloat high01 = _mm512_unpackhi_ps(v[i], v[i + 1]), high23 = _mm512_unpackhi_ps(v[i + 2], v[i + 3]);
        t[i] = _mm512_shuffle_ps(low01, low23, 0x44);
        t[i + 1] = _mm512_shuffle_ps(low01, low23, 0xEE);
        t[i + 2] = _mm512_shuffle_ps(high01, high23, 0x44);
        t[i + 3] = _mm512_shuffle_ps(high01, high23, 0xEE);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        vfloat even0 = _mm512_shuffle_f32x4(t[i], t[i + 4], 0x88), odd0 = _mm512_shuffle_f32x4(t[i], t[i + 4], 0xDD);
        vfloat even1 = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0x88);
        vfloat odd1 = _mm512_shuffle_f32x4(t[i + 8], t[i + 12], 0xDD);
        v[i] = _mm512_shuffle_f32x4(even0, even1, 0x88);
        v[i + 4] = _mm512_shuffle_f32x4(odd0, odd1, 0x88);
        v[i + 8] = _mm512_shuffle_f32x4(even0, even1, 0xDD);
        v[i + 12] = _mm512_shuffle_f32x4(odd0, odd1, 0xDD);
    }
}

/* As an intrinsic, GCC 12 copies the accumulator around every use. */
INLINE vint v_dot4(vint sum, vint u, vint s)
{
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(u), "v"(s));
    return sum;
}

#ifdef __AVX512BF16__
#define SIMD_BF16

INLINE vfloat v_dot_bf16(vfloat sum, vfloat a, vfloat b)
{
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}
#endif

INLINE float v_sum(vfloat v)
{
    return _mm512_reduce_add_ps(v);
}

INLINE float v_largest(vfloat v)
{
    return _mm512_reduce_max_ps(v);
}
