/* The two factors of a product, in F16. */
#include "engine/cuda/kernels/lanes.h"
#include "formats/layout/unpack.h"

/* As bits, in which NaN is the largest. */
INLINE uint32_t largest_magnitude(struct held held)
{
    uint32_t largest = 0;
    EACH_HELD (j)
        largest = MAX(largest, float_bits(held.at[j]) & INT32_MAX);
    return largest;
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

INLINE float through_int8(float value, uint32_t largest, bool half_scale)
{
    float scale = float_from_bits(largest) * (1.0F / 127), inverse = scale > 1e-30F ? 1 / scale : 0;
    return rintf(value * inverse) * (half_scale ? f16_widen(to_half(scale)) : scale);
}

/* Returns the row's largest magnitude, which rounding by the row must be told. */
INLINE uint32_t write_rounded(const struct prepare_arguments *a, int64_t row, uint32_t of_row, float shrink, int lane)
{
    uint32_t largest = 0;
    EACH_SPAN (i, a->values.columns) {
        struct held x = held_load(matrix_row(a->values, row), i, a->values.columns, 0);
        uint32_t own = largest_magnitude(x);
        largest = MAX(largest, own);
        if (a->rounding == ROUND_BF16 || a->rounding == ROUND_F16) {
            EACH_HELD (j)
                x.at[j] = a->rounding == ROUND_F16 ? f16_widen(to_half(x.at[j])) : bf16_widen(bf16_narrow(x.at[j]));
        } else if (a->rounding == ROUND_INT8_PER_32) {
            EACH_HELD (j)
                x.at[j] = through_int8(x.at[j], warp_max(float_bits(x.at[j]) & INT32_MAX), true);
        } else if (a->rounding > ROUND_INT8_PER_32) {
            uint32_t shared = a->rounding == ROUND_INT8_PER_256 ? warp_max(own) : of_row;
            EACH_HELD (j)
                x.at[j] = through_int8(x.at[j], shared, false);
        }
        EACH_HELD (j)
            x.at[j] *= shrink;
        held_store_halves(x, (uint16_t *)matrix_row(a->prepared, row), i, a->values.columns);
    }
    return warp_max(largest);
}

/* Most rows are right at the first try. */
KERNEL(prepare)
{
    uint32_t largest = write_rounded(a, item, 0, 1, lane);
    float power = power_to_fit(float_from_bits(largest));
    if (power != 1 || a->rounding > ROUND_INT8_PER_256)
        write_rounded(a, item, largest, 1 / power, lane);
    if (lane == 0)
        *power_of(a->prepared, item) = power;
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
    int count = (int)MIN(single ? DECODED_WEIGHTS : MAX_BLOCK, left);
    EACH_SPAN (i, single ? count : 0) {
        struct held weights;
        EACH_HELD (j)
            weights.at[j] = weight_at(a->type, stored, MIN(i + j * WARP, count - 1));
        held_store_halves(weights, a->halves + first, i, count);
    }
    if (!single && count > 0)
        decode_blocks(a->type, stored, count, (struct eight_halves *)(a->halves + first));
}

KERNEL(finish)
{
    float *out = matrix_row(a->out, item), power = *power_of(a->prepared, item);
    EACH_OF (i, power != 1 || a->bias ? a->out.columns : 0)
        out[i] = out[i] * power + (a->bias ? a->bias[i] : 0);
}
