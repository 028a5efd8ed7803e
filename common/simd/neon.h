/* The primitives of common/simd.h on NEON with the dot product of Armv8.2. */
#include <arm_neon.h>

#define SIMD_REGISTERS 32

INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c)
{
    return vfmaq_f32(c, a, b);
}

INLINE vfloat v_if_less(vfloat a, vfloat b, vfloat x, vfloat y)
{
    return vbslq_f32(vcltq_f32(a, b), x, y);
}

/* NEON's own minimum and maximum treat NaN and the sign of zero otherwise. */
INLINE vfloat v_min(vfloat a, vfloat b)
{
    return v_if_less(a, b, a, b);
}

INLINE vfloat v_max(vfloat a, vfloat b)
{
    return v_if_less(b, a, a, b);
}

INLINE vint v_min_signed(vint a, vint b)
{
    return vminq_s32(a, b);
}

INLINE vuint v_min_unsigned(vuint a, vuint b)
{
    return vminq_u32(a, b);
}

INLINE vfloat v_round(vfloat v)
{
    return vrndnq_f32(v);
}

INLINE vfloat v_sqrt(vfloat v)
{
    return vsqrtq_f32(v);
}

/* Where each lane's four bytes lie in a table of floats. */
INLINE uint8x16_t byte_places(vint index)
{
    return (uint8x16_t)((vuint)index * 0x04040404U + 0x03020100U);
}

INLINE vfloat v_lookup8(const float *table, vint index)
{
    return (vfloat)vqtbl2q_u8(vld1q_u8_x2((const uint8_t *)table), byte_places(index));
}

INLINE vfloat v_lookup(const float *table, vint index)
{
    return (vfloat)vqtbl4q_u8(vld1q_u8_x4((const uint8_t *)table), byte_places(index));
}

INLINE vint v_lookup_bytes(const int8_t *table, vint indices)
{
    return (vint)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)indices);
}

INLINE vfloat v_load_f16(const void *from)
{
    return vcvt_f32_f16((float16x4_t)vld1_u8(from));
}

INLINE void v_store_f16(void *to, vfloat v)
{
    vst1_u8(to, (uint8x8_t)vcvt_f16_f32(v));
}

INLINE void v_store_bytes(int8_t *to, vint v)
{
    int8x8_t bytes = vmovn_s16(vcombine_s16(vmovn_s32(v), vmovn_s32(v)));
    memcpy(to, &bytes, LANES);
}

INLINE void v_transpose(vfloat *v)
{
    vfloat low02 = vzip1q_f32(v[0], v[2]), low13 = vzip1q_f32(v[1], v[3]);
    vfloat high02 = vzip2q_f32(v[0], v[2]), high13 = vzip2q_f32(v[1], v[3]);
    v[0] = vzip1q_f32(low02, low13);
    v[1] = vzip2q_f32(low02, low13);
    v[2] = vzip1q_f32(high02, high13);
    v[3] = vzip2q_f32(high02, high13);
}

#define SIMD_SIGNED_DOT

INLINE vint v_dot4(vint sum, vint w, vint s)
{
    return vdotq_s32(sum, (int8x16_t)w, (int8x16_t)s);
}

INLINE float v_sum(vfloat v)
{
    return vaddvq_f32(v);
}

INLINE float v_largest(vfloat v)
{
    return vmaxnmvq_f32(v);
}
