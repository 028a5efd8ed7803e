/* Any block type to the common form of formats/layout/types.h, in plain C. */
#ifndef INGOT_FORMATS_LAYOUT_UNPACK_H
#define INGOT_FORMATS_LAYOUT_UNPACK_H

#include "formats/layout/lattice.h"
#include "formats/layout/planar.h"

/* Each byte is a base-3 fraction, scaled by 256: multiplying by 3 shifts the next digit out at the top. */
INLINE void ternary_run(const uint8_t *bytes, int run, int digits, uint8_t *codes)
{
    for (int digit = 0, power = 1; digit < digits; digit++, power *= 3)
        for (int i = 0; i < run; i++)
            codes[digit * run + i] = (uint8_t)((uint8_t)(bytes[i] * power) * 3 >> 8);
}

/* | 32 bytes of 5 digits | 16 bytes of 5 | 4 bytes of 4 | d | */
INLINE void unpack_TQ1_0(const uint8_t *block, uint8_t *codes, float *step)
{
    ternary_run(block, 32, 5, codes);
    ternary_run(block + 32, 16, 5, codes + 160);
    ternary_run(block + 48, 4, 4, codes + 240);
    for (int g = 0; g < 8; g++)
        step[g] = f16_widen(load_u16(block + 52));
}

/* | d | 128 bits |     1 is +d, 0 is -d */
INLINE void unpack_Q1_0(const uint8_t *block, uint8_t *codes, float *step)
{
    memset(codes, 0, 128);
    plane_read((struct plane){2, 1, 1}, block, 128, 1, codes);
    for (int g = 0; g < 4; g++)
        step[g] = f16_widen(load_u16(block));
}

/* | u8 e | 4-bit E2M1[32] |     value E2M1 * 2^(e - 127); e = 255 is NaN */
INLINE void unpack_MXFP4(const uint8_t *block, uint8_t *codes, float *step)
{
    plane_read((struct plane){1, 4, 16}, block, 32, 0, codes);
    step[0] = e8m0_widen(block[0]) / 2;
}

/* | unsigned E4M3 scale[4] | 4-bit E2M1[64] |     scale 0x7F reads as 0 */
INLINE void unpack_NVFP4(const uint8_t *block, uint8_t *codes, float *step)
{
    plane_read((struct plane){4, 4, 8}, block, 64, 0, codes);
    for (int g = 0; g < 4; g++)
        step[g] = block[g] == 0x7F ? 0 : f16_widen((uint16_t)((block[g] & 0x7F) << 7)) * 128; /* see e4m3_in_f16 */
}

/* | F32 scale | i8[32] | */
INLINE void unpack_ROW_I8(const uint8_t *block, uint8_t *codes, float *step)
{
    plane_read((struct plane){4, 8, 32}, block, 32, 0, codes);
    memcpy(step, block, sizeof *step);
}

#define unpack_GROUP_I8 unpack_ROW_I8

/* Unpacks `count` weights, a whole number of blocks. `offset` is written only for an affine type. */
static inline void blocks_unpack(enum type type, const uint8_t *from, int64_t count, uint8_t *codes, float *step,
                                 float *offset)
{
#define EACH_BLOCK(id, size, bytes, group) \
    case id:                               \
        for (int64_t i = 0, g = 0; i < count; i += (size), g += (size) / (group), from += (bytes))
#define UNPACK_PLANAR(name, id, size, bytes, group, ...)                                                  \
    EACH_BLOCK(id, size, bytes, group) planar_unpack(TYPE_##name, from, codes + i, step + g, offset + g); \
    return;
#define UNPACK_OTHER(name, id, size, bytes, group, ...)                          \
    EACH_BLOCK(id, size, bytes, group) unpack_##name(from, codes + i, step + g); \
    return;

    switch (type) {
        PLANAR_TYPES(UNPACK_PLANAR)
        OTHER_BLOCK_TYPES(UNPACK_OTHER)
    default:
        assert(!"not a block type");
        __builtin_unreachable();
    }
}

#endif
