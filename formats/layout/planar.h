/* The block types made of bit planes. One description of each drives both packing and unpacking.
 *
 * A plane holds the same `bits` of many values, in runs of `run` bytes. Field f of byte i of a run, counting fields
 * from the low end, belongs to value f * run + i of that run:
 *
 *     bits 4, run 16:   byte i = [ value i + 16 | value i ]
 *     bits 2, run 1:    byte i = [ 4i + 3 | 4i + 2 | 4i + 1 | 4i ]
 *
 * A plane of 8 bits holds two's complement bytes; its values are read plus 128. With F16 `d` and `dmin`:
 *
 *     step = d * (scale - scale_zero)     offset = dmin * min      in a block with sub-scales
 *     step = d                            offset = -dmin           in one without */
#ifndef INGOT_FORMATS_LAYOUT_PLANAR_H
#define INGOT_FORMATS_LAYOUT_PLANAR_H

#include "common/half.h"
#include "formats/layout/types.h"

struct plane {
    int at, bits, run; /* no bits, no plane */
};

struct planar_layout {
    int d_at; /* dmin, in an affine type, follows it */
    struct plane low, high;
    struct plane scale_low, scale_high; /* of the scales, then of the mins */
    int scale_zero;
    bool six_bit_pairs; /* scales and mins are packed as Q4_K's, at scale_low.at */
};

/* clang-format off */
static const struct planar_layout planar_layouts[TYPE_COUNT] = {
    /*               d    codes: low    high          scales: low   high */
    [TYPE_Q4_0]   = {0,   {2, 4, 16}},
    [TYPE_Q4_1]   = {0,   {4, 4, 16}},
    [TYPE_Q5_0]   = {0,   {6, 4, 16},  {2, 1, 1}},
    [TYPE_Q5_1]   = {0,   {8, 4, 16},  {4, 1, 1}},
    [TYPE_Q8_0]   = {0,   {2, 8, 32}},
    [TYPE_Q2_K]   = {80,  {16, 2, 32}, {0},          {0, 4, 16}},
    [TYPE_Q3_K]   = {108, {32, 2, 32}, {0, 1, 32},   {96, 4, 8},   {104, 2, 4}, 32},
    [TYPE_Q4_K]   = {0,   {16, 4, 32}, {0},          {4, 6, 0},    .six_bit_pairs = true},
    [TYPE_Q5_K]   = {0,   {48, 4, 32}, {16, 1, 32},  {4, 6, 0},    .six_bit_pairs = true},
    [TYPE_Q6_K]   = {208, {0, 4, 64},  {128, 2, 32}, {192, 8, 16}, {0},         128},
    [TYPE_IQ4_NL] = {0,   {2, 4, 16}},
    [TYPE_IQ4_XS] = {0,   {8, 4, 16},  {0},          {4, 4, 1},    {2, 2, 1},   32},
    [TYPE_TQ2_0]  = {64,  {0, 2, 32}},
    [TYPE_Q2_0]   = {0,   {2, 2, 1}},
};
/* clang-format on */

#define EVERY_BYTE 0x0101010101010101U

INLINE uint16_t load_u16(const uint8_t *at)
{
    uint16_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

/* Reads a plane into bit `shift` and up of `count` values. With no shift it overwrites them. */
INLINE void plane_read(struct plane plane, const uint8_t *restrict block, int count, int shift,
                       uint8_t *restrict values)
{
    const uint8_t *bytes = block + plane.at;
    if (plane.bits == 1 && plane.run == 1 && shift) {
        for (int i = 0; i < count; i += 8) { /* a multiply spreads eight bits over eight bytes */
            uint64_t eight, picked = bytes[i / 8] * EVERY_BYTE & 0x8040201008040201U;
            memcpy(&eight, values + i, 8);
            eight |= ((picked + 0x7F * EVERY_BYTE) >> 7 & EVERY_BYTE) << shift;
            memcpy(values + i, &eight, 8);
        }
        return;
    }
    int fields = 8 / plane.bits, mask = (1 << plane.bits) - 1, flip = plane.bits == 8 ? 0x80 : 0;
    UNROLL
    for (int field = 0; field < count / plane.run; field++) {
        const uint8_t *from = bytes + field / fields * plane.run;
        uint8_t *to = values + field * plane.run;
#pragma omp simd
        for (int i = 0; i < plane.run; i++) {
            uint8_t value = (uint8_t)((from[i] >> field % fields * plane.bits & mask) ^ flip);
            to[i] = (uint8_t)(shift ? to[i] | value << shift : value);
        }
    }
}

INLINE void plane_write(struct plane plane, uint8_t *restrict block, int count, int shift,
                        const uint8_t *restrict values)
{
    uint8_t *bytes = block + plane.at;
    if (plane.bits == 1 && plane.run == 1) {
        for (int i = 0; i < count; i += 8) { /* a multiply gathers a bit from each of eight bytes */
            uint64_t eight;
            memcpy(&eight, values + i, 8);
            bytes[i / 8] = (uint8_t)((eight >> shift & EVERY_BYTE) * 0x0102040810204080U >> 56);
        }
        return;
    }
    int fields = 8 / plane.bits, mask = (1 << plane.bits) - 1, flip = plane.bits == 8 ? 0x80 : 0;
    UNROLL
    for (int field = 0; field < count / plane.run; field++) {
        const uint8_t *from = values + field * plane.run;
        uint8_t *to = bytes + field / fields * plane.run;
#pragma omp simd
        for (int i = 0; i < plane.run; i++) {
            uint8_t value = (uint8_t)(((from[i] >> shift & mask) ^ flip) << field % fields * plane.bits);
            to[i] = (uint8_t)(field % fields ? to[i] | value : value);
        }
    }
}

INLINE void planes_read(struct plane low, struct plane high, const uint8_t *block, int count, uint8_t *values)
{
    plane_read(low, block, count, 0, values);
    if (high.bits)
        plane_read(high, block, count, low.bits, values);
}

INLINE void planes_write(struct plane low, struct plane high, uint8_t *block, int count, const uint8_t *values)
{
    plane_write(low, block, count, 0, values);
    if (high.bits)
        plane_write(high, block, count, low.bits, values);
}

/* Eight scales s and eight mins m of 6 bits in 12 bytes; for i below 4:
 *
 *     byte i     = [ top 2 of s[i + 4] | s[i] ]
 *     byte i + 4 = [ top 2 of m[i + 4] | m[i] ]
 *     byte i + 8 = [ low 4 of m[i + 4] | low 4 of s[i + 4] ] */
INLINE void six_bit_pairs_read(const uint8_t *bytes, uint8_t *values)
{
    uint32_t stored[3], fours[4];
    memcpy(stored, bytes, sizeof stored);
    for (int half = 0; half < 2; half++) {
        fours[2 * half] = stored[half] & 0x3F3F3F3F;
        fours[2 * half + 1] = (stored[2] >> 4 * half & 0x0F0F0F0F) | (stored[half] >> 2 & 0x30303030);
    }
    memcpy(values, fours, sizeof fours);
}

INLINE void six_bit_pairs_write(uint8_t *bytes, const uint8_t *values)
{
    uint32_t stored[3] = {0}, fours[4];
    memcpy(fours, values, sizeof fours);
    for (int half = 0; half < 2; half++) {
        stored[half] = fours[2 * half] | (fours[2 * half + 1] & 0x30303030) << 2;
        stored[2] |= (fours[2 * half + 1] & 0x0F0F0F0F) << 4 * half;
    }
    memcpy(bytes, stored, sizeof stored);
}

INLINE void planar_unpack(enum type type, const uint8_t *block, uint8_t *codes, float *step, float *offset)
{
    const struct type_traits *traits = &type_traits[type];
    const struct planar_layout *layout = &planar_layouts[type];
    int groups = traits->block / traits->group;
    planes_read(layout->low, layout->high, block, traits->block, codes);

    uint8_t scales[2 * MAX_GROUPS];
    bool scaled = layout->scale_low.bits;
    if (layout->six_bit_pairs)
        six_bit_pairs_read(block + layout->scale_low.at, scales);
    else if (scaled)
        planes_read(layout->scale_low, layout->scale_high, block, groups << traits->affine, scales);

    float d = f16_widen(load_u16(block + layout->d_at));
    float dmin = traits->affine ? f16_widen(load_u16(block + layout->d_at + 2)) : 0;
#pragma omp simd
    for (int g = 0; g < groups; g++) {
        step[g] = scaled ? d * (float)(scales[g] - layout->scale_zero) : d;
        if (traits->affine)
            offset[g] = scaled ? dmin * (float)scales[groups + g] : -dmin;
    }
}

/* `d` holds d and dmin as F16; `scales` holds the scales, then the mins. */
INLINE void planar_pack(enum type type, const uint16_t d[2], const uint8_t *scales, const uint8_t *codes,
                        uint8_t *block)
{
    const struct type_traits *traits = &type_traits[type];
    const struct planar_layout *layout = &planar_layouts[type];
    memcpy(block + layout->d_at, d, traits->affine ? 4 : 2);
    planes_write(layout->low, layout->high, block, traits->block, codes);
    if (layout->six_bit_pairs)
        six_bit_pairs_write(block + layout->scale_low.at, scales);
    else if (layout->scale_low.bits)
        planes_write(layout->scale_low, layout->scale_high, block, traits->block / traits->group << traits->affine,
                     scales);
}

#endif
