#include "formats/layout/codec.h"

#include "common/simd.h"
#include "formats/layout/unpack.h"

static void decode_blocks(enum type type, const uint8_t *from, int64_t count, float *to)
{
    const struct type_traits *traits = &type_traits[type];
    uint8_t codes[MAX_BLOCK] = {0};
    float step[MAX_GROUPS] = {0}, offset[MAX_GROUPS] = {0};
    int zero = traits->levels ? 128 : traits->zero, group_shift = __builtin_ctz((unsigned)traits->group);

    for (int64_t done = 0; done < count; done += MAX_BLOCK) {
        int size = (int)MIN(MAX_BLOCK, count - done);
        blocks_unpack(type, from + type_bytes(type, done), size, codes, step, offset);
        for (int i = 0; traits->levels && i < size; i += (int)sizeof(vint))
            v_store(codes + i, (vfloat)(v_lookup_bytes(traits->levels, (vint)v_load(codes + i) & 0x0F0F0F0F) ^
                                        (int32_t)0x80808080));
        for (int i = 0; i < size; i += 16) {
            int g = i >> group_shift;
#pragma omp simd
            for (int j = i; j < i + 16; j++)
                to[done + j] = step[g] * (float)(codes[j] - zero) - offset[g];
        }
    }
}

static void decode_f8(const uint8_t *from, int64_t count, float *to)
{
    for (int64_t done = 0; done < count; done += 32, from += type_traits[TYPE_GROUP_F8].bytes) {
        uint16_t halves[32];
        vfloat scale = (vfloat)v_all_bytes(from);
#pragma omp simd
        for (int i = 0; i < 32; i++)
            halves[i] = e4m3_in_f16(from[sizeof(float) + i]);
        for (int i = 0; i < 32; i += LANES)
            v_store(to + done + i, v_load_f16(halves + i) * 256 * scale);
    }
}

static void decode(enum type type, const void *from, int64_t count, float *to)
{
    const uint8_t *bytes = from;
    int64_t i = 0;
    switch (type) {
    case TYPE_F32:
        memcpy(to, from, (size_t)count * sizeof *to);
        break;
    case TYPE_F16:
        for (; i + LANES <= count; i += LANES)
            v_store(to + i, v_load_f16(bytes + 2 * i));
        for (; i < count; i++)
            to[i] = f16_widen(load_u16(bytes + 2 * i));
        break;
    case TYPE_BF16:
        for (; i < count; i++)
            to[i] = bf16_widen(load_u16(bytes + 2 * i));
        break;
    case TYPE_GROUP_F8:
        decode_f8(from, count, to);
        break;
    default:
        decode_blocks(type, from, count, to);
    }
}

static void narrow(enum type type, const float *from, int64_t count, void *to)
{
    uint8_t *bytes = to;
    int64_t i = 0;
    switch (type) {
    case TYPE_F16:
        for (; i + LANES <= count; i += LANES)
            v_store_f16(bytes + 2 * i, v_load(from + i));
        for (; i < count; i++)
            memcpy(bytes + 2 * i, &(uint16_t){f16_narrow(from[i])}, 2);
        break;
    case TYPE_BF16:
        for (; i < count; i++) {
            uint16_t half = bf16_narrow(from[i]);
            memcpy(bytes + 2 * i, &half, 2);
        }
        break;
    default:
        assert(type == TYPE_F32);
        memcpy(to, from, (size_t)count * sizeof *from);
    }
}

/* Magnitudes order as their bits do, with NaN above infinity. */
static int64_t find_beyond(const float *values, int64_t count, float limit)
{
    uint32_t largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = MAX(largest, float_bits(values[i]) & INT32_MAX);
    for (int64_t i = 0; largest > float_bits(limit); i++)
        if ((float_bits(values[i]) & INT32_MAX) > float_bits(limit))
            return i;
    return -1;
}

static void add_product(const float *left, const float *right, int64_t rows, int64_t depth, int64_t columns,
                        float scale, float *to)
{
    enum { HEIGHT = 8 };
    for (int64_t column = 0; column < columns; column += LANES)
        for (int64_t top = 0; top < rows; top += HEIGHT) {
            vfloat sums[HEIGHT] = {0};
            for (int64_t k = 0; k < depth; k++) {
                vfloat across = v_load_some(right + k * columns + column, columns - column, 0);
                UNROLL
                for (int i = 0; i < HEIGHT; i++)
                    sums[i] = v_fma(v_all(left[MIN(top + i, rows - 1) * depth + k]), across, sums[i]);
            }
            for (int64_t i = 0; i < MIN(HEIGHT, rows - top); i++) {
                float *at = to + (top + i) * columns + column;
                v_store_some(at, columns - column, v_fma(sums[i], v_all(scale), v_load_some(at, columns - column, 0)));
            }
        }
}

const struct codec ISA_SYMBOL(codec) = {decode, narrow, blocks_unpack, find_beyond, add_product};
