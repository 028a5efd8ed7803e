/* Writes the block types that have a code for each weight: the inverse of formats/layout/unpack.h. */
#ifndef INGOT_FORMATS_LAYOUT_PACK_H
#define INGOT_FORMATS_LAYOUT_PACK_H

#include "formats/layout/planar.h"

/* Rounding up keeps every digit when the fraction is multiplied out again. */
INLINE void ternary_write(uint8_t *bytes, int run, int digits, const uint8_t *codes)
{
#pragma omp simd
    for (int i = 0; i < run; i++) {
        uint16_t number = 0;
        for (int digit = 0; digit < 5; digit++)
            number = (uint16_t)(3 * number + (digit < digits ? codes[digit * run + i] : 0));
        bytes[i] = (uint8_t)((uint16_t)(number * 256 + 242) / 243);
    }
}

/* For the types that are not planar and have an F16 `d`. */
INLINE void pack_few_levels(enum type type, uint16_t d, const uint8_t *codes, uint8_t *block)
{
    memcpy(block + (type == TYPE_TQ1_0 ? 52 : 0), &d, sizeof d);
    if (type == TYPE_Q1_0) {
        plane_write((struct plane){2, 1, 1}, block, 128, 1, codes);
        return;
    }
    ternary_write(block, 32, 5, codes);
    ternary_write(block + 32, 16, 5, codes + 160);
    ternary_write(block + 48, 4, 4, codes + 240);
}

/* `steps` has one for each group, and the type holds them exactly. */
INLINE void pack_fp4(enum type type, const float *steps, const uint8_t *codes, uint8_t *block)
{
    if (type == TYPE_MXFP4) {
        block[0] = (uint8_t)(float_bits(2 * steps[0]) >> 23);
        plane_write((struct plane){1, 4, 16}, block, 32, 0, codes);
        return;
    }
    for (int g = 0; g < 4; g++)
        block[g] = e4m3_narrow(2 * steps[g]);
    plane_write((struct plane){4, 4, 8}, block, 64, 0, codes);
}

#endif
