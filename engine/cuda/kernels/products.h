/* The two factors of a product, in F16. */
#include "engine/cuda/kernels/lanes.h"
#include "formats/layout/unpack.h"

/* NaN is the largest. */
INLINE float largest_magnitude(const float *values, int64_t count, int lane)
{
    uint32_t largest = 0;
    EACH_OF (i, count)
        largest = MAX(largest, float_bits(values[i]) & INT32_MAX);
    return float_from_bits(warp_max(largest));
}

/* Usually 1, which spares `finish` its work. */
INLINE float power_to_fit(float largest)
{
    if (largest == 0 || !(largest < INFINITY) || (largest >= 0x1p-6F && largest < 0x1p15F))
        return 1;
    return float_from_bits((uint32_t)MAX((int)(float_bits(largest) >> 23) - 7, 1) << 23);
}

INLINE float *power_of(struct matrix prepared, int64_t row)
{
    return matrix_row(prepared, row) + prepared.columns - 1;
}

KERNEL(prepare)
{
    const float *row = matrix_row(a->values, item);
    uint16_t *halves = (uint16_t *)matrix_row(a->prepared, item);
    int64_t columns = a->values.columns;
    float power = power_to_fit(largest_magnitude(row, columns, lane)), shrink = 1 / power;
    if (lane == 0)
        *power_of(a->prepared, item) = power;
    if (a->rounding < ROUND_INT8_PER_32) {
        EACH_OF (i, columns)
            halves[i] = to_half(shrink * (a->rounding == ROUND_BF16  ? bf16_widen(bf16_narrow(row[i]))
                                          : a->rounding == ROUND_F16 ? f16_widen(to_half(row[i]))
                                                                     : row[i]));
        return;
    }
    int64_t span = a->rounding == ROUND_INT8_PER_32 ? 32 : a->rounding == ROUND_INT8_PER_256 ? 256 : columns;
    for (int64_t first = 0; first < columns; first += span) {
        float scale = largest_magnitude(row + first, span, lane) * (1.0F / 127),
              inverse = scale > 1e-30F ? 1 / scale : 0;
        scale = shrink * (a->rounding == ROUND_INT8_PER_32 ? f16_widen(to_half(scale)) : scale);
        EACH_OF (i, span)
            halves[first + i] = to_half(rintf(row[first + i] * inverse) * scale);
    }
}

struct eight_halves {
    uint16_t at[8];
} __attribute__((aligned(16)));

INLINE void decode_blocks(enum type type, const uint8_t *stored, int count, struct eight_halves *out)
{
    const struct type_traits *traits = &type_traits[type];
    uint8_t codes[MAX_BLOCK];
    float step[MAX_GROUPS], offset[MAX_GROUPS] = {0};
    blocks_unpack(type, stored, count, codes, step, offset);
    for (int i = 0; i < count; i += 8) {
        struct eight_halves eight;
        int g = i / traits->group;
        UNROLL
        for (int j = 0; j < 8; j++) {
            int level = traits->levels ? traits->levels[codes[i + j]] : codes[i + j] - traits->zero;
            eight.at[j] = to_half(step[g] * (float)level - offset[g]);
        }
        out[i / 8] = eight;
    }
}

INLINE float weight_at(enum type type, const uint8_t *stored, int i)
{
    if (type == TYPE_GROUP_F8) {
        const uint8_t *block = stored + i / 32 * type_traits[TYPE_GROUP_F8].bytes;
        return e4m3_widen(block[sizeof(float) + i % 32]) * *(const float *)block;
    }
    return type == TYPE_F32    ? ((const float *)stored)[i]
           : type == TYPE_BF16 ? bf16_widen(((const uint16_t *)stored)[i])
                               : f16_widen(((const uint16_t *)stored)[i]);
}

/* Lanes take turns at single values, but blocks are unpacked whole, by the CPU's code. */
KERNEL(decode)
{
    bool single = type_is_float(a->type) || a->type == TYPE_GROUP_F8;
    int64_t first = item * DECODED_WEIGHTS + (single ? 0 : lane * MAX_BLOCK), left = a->count - first;
    const uint8_t *stored = a->stored + type_bytes(a->type, first);
    if (single)
        EACH_OF (i, MIN(DECODED_WEIGHTS, left))
            a->halves[first + i] = to_half(weight_at(a->type, stored, i));
    else if (left > 0)
        decode_blocks(a->type, stored, (int)MIN(MAX_BLOCK, left), (struct eight_halves *)(a->halves + first));
}

KERNEL(finish)
{
    float *out = matrix_row(a->out, item), power = *power_of(a->prepared, item);
    EACH_OF (i, power != 1 || a->bias ? a->out.columns : 0)
        out[i] = out[i] * power + (a->bias ? a->bias[i] : 0);
}
