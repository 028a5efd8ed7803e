/* The primitives of common/simd.h in plain C, for any number of lanes. This is their reference. */
#include <math.h>

#define SIMD_REGISTERS (LANES == 16 ? 32 : 16)

#define EACH_LANE(type, expression) \
    type result = {0};              \
    for (int i = 0; i < LANES; i++) \
        result[i] = (expression);   \
    return result

static inline vfloat v_fma(vfloat a, vfloat b, vfloat c)
{
    EACH_LANE(vfloat, fmaf(a[i], b[i], c[i]));
}

INLINE vfloat v_if_less(vfloat a, vfloat b, vfloat x, vfloat y)
{
    EACH_LANE(vfloat, a[i] < b[i] ? x[i] : y[i]);
}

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
    return b ^ ((a ^ b) & (a < b));
}

INLINE vuint v_min_unsigned(vuint a, vuint b)
{
    return b ^ ((a ^ b) & (vuint)(a < b));
}

static inline vfloat v_round(vfloat v)
{
    EACH_LANE(vfloat, rintf(v[i]));
}

static inline vfloat v_sqrt(vfloat v)
{
    EACH_LANE(vfloat, sqrtf(v[i]));
}

static inline vfloat v_lookup(const float *table, vint index)
{
    EACH_LANE(vfloat, table[index[i]]);
}

INLINE vfloat v_lookup8(const float *table, vint index)
{
    return v_lookup(table, index);
}

static inline vint v_lookup_bytes(const int8_t *table, vint indices)
{
    uint8_t bytes[sizeof indices];
    memcpy(bytes, &indices, sizeof bytes);
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)table[bytes[i]];
    return (vint)v_load(bytes);
}

static inline vfloat v_load_f16(const void *from)
{
    uint16_t halves[LANES];
    memcpy(halves, from, sizeof halves);
    EACH_LANE(vfloat, f16_widen(halves[i]));
}

static inline void v_store_f16(void *to, vfloat v)
{
    uint16_t halves[LANES];
    for (int i = 0; i < LANES; i++)
        halves[i] = f16_narrow(v[i]);
    memcpy(to, halves, sizeof halves);
}

static inline void v_store_bytes(int8_t *to, vint v)
{
    for (int i = 0; i < LANES; i++)
        to[i] = (int8_t)v[i];
}

static inline void v_transpose(vfloat *v)
{
    for (int i = 0; i < LANES; i++)
        for (int j = 0; j < i; j++) {
            vint a = (vint)v[i], b = (vint)v[j];
            int32_t moved = a[j];
            a[j] = b[i];
            b[i] = moved;
            v[i] = (vfloat)a;
            v[j] = (vfloat)b;
        }
}

static inline vint v_dot4(vint sum, vint u, vint s)
{
    for (int shift = 0; shift < 32; shift += 8)
        sum += (u >> shift & 0xFF) * ((vint)((vuint)s << (24 - shift)) >> 24);
    return sum;
}

static inline float v_sum(vfloat v)
{
    float sum = 0;
    for (int i = 0; i < LANES; i++)
        sum += v[i];
    return sum;
}

static inline float v_largest(vfloat v)
{
    float largest = v[0];
    for (int i = 1; i < LANES; i++)
        largest = MAX(v[i], largest);
    return largest;
}
