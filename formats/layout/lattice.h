/* The lattice types: each run of 8 weights is one codebook entry, or two of 4, with signs or a shift.
 *
 * A block is 8 groups g of 4 runs r; i = 4g + r. `d` is F16, and x[a:n] is the n bits of x from bit a. Where 7 sign
 * bits are stored, the eighth makes the number of negatives even. */
#ifndef INGOT_FORMATS_LAYOUT_LATTICE_H
#define INGOT_FORMATS_LAYOUT_LATTICE_H

#include "formats/layout/codebooks.h"
#include "formats/layout/planar.h"

INLINE unsigned bits_at(const uint8_t *bytes, int first, int count)
{
    unsigned window = first % 8 + count > 8 ? load_u16(bytes + first / 8) : bytes[first / 8];
    return window >> first % 8 & ((1U << count) - 1);
}

INLINE unsigned even_signs(unsigned seven)
{
    return seven | (unsigned)__builtin_parity(seven) << 7;
}

/* An entry holds indices into `magnitudes`, `bits` each, lowest first. */
INLINE void signed_run(unsigned entry, int bits, const uint8_t *magnitudes, unsigned signs, int zero, uint8_t *codes)
{
    for (int j = 0; j < 8; j++) {
        int magnitude = magnitudes[entry >> bits * j & ((1U << bits) - 1)];
        codes[j] = (uint8_t)(signs >> j & 1 ? zero - magnitude : zero + magnitude);
    }
}

INLINE void iq2_run(unsigned entry, unsigned signs, uint8_t *codes)
{
    signed_run(entry, 2, iq2_magnitudes, signs, type_traits[TYPE_IQ2_S].zero, codes);
}

/* Values of -1, 0 or 1, all moved up or down by 1/8; the codes count eighths. */
INLINE void iq1_run(unsigned index, unsigned down, uint8_t *codes)
{
    for (int j = 0; j < 8; j++)
        codes[j] = (uint8_t)(type_traits[TYPE_IQ1_S].zero + 8 * (iq1_codebook[index] >> 2 * j & 3) - (down ? 9 : 7));
}

INLINE float odd_step(float d, unsigned scale)
{
    return d * (float)(2 * scale + 1);
}

/* | d | per group: u8 entry[4], u32 w |     signs w[7r:7], step d (2 w[28:4] + 1) / 8 */
INLINE void unpack_IQ2_XXS(const uint8_t *block, uint8_t *codes, float *step)
{
    for (int g = 0; g < 8; g++) {
        const uint8_t *group = block + 2 + 8 * g;
        step[g] = odd_step(f16_widen(load_u16(block)) / 8, bits_at(group + 4, 28, 4));
        for (int r = 0; r < 4; r++)
            iq2_run(iq2_xxs_codebook[group[r]], even_signs(bits_at(group + 4, 7 * r, 7)), codes + 32 * g + 8 * r);
    }
}

/* | d | u16 q[32] | 4-bit s[16] |     entry q[0:9], signs q[9:7], step d (2s + 1) / 8 */
INLINE void unpack_IQ2_XS(const uint8_t *block, uint8_t *codes, float *step)
{
    for (int i = 0; i < 32; i++) {
        unsigned q = load_u16(block + 2 + 2 * i);
        step[i / 2] = odd_step(f16_widen(load_u16(block)) / 8, bits_at(block + 66, i / 2 * 4, 4));
        iq2_run(iq2_xs_codebook[q & 511], even_signs(q >> 9), codes + 8 * i);
    }
}

/* | d | u8 entry[32] | u8 signs[32] | 2-bit high[32] | 4-bit s[16] |     step d (2s + 1) / 8 */
INLINE void unpack_IQ2_S(const uint8_t *block, uint8_t *codes, float *step)
{
    for (int i = 0; i < 32; i++) {
        step[i / 2] = odd_step(f16_widen(load_u16(block)) / 8, bits_at(block + 74, i / 2 * 4, 4));
        iq2_run(iq2_s_codebook[block[2 + i] | bits_at(block + 66, 2 * i, 2) << 8], block[34 + i], codes + 8 * i);
    }
}

/* | d | u8 entry[64] | u32 w[8] |     signs w[7r:7], step d (2 w[28:4] + 1) / 4 */
INLINE void unpack_IQ3_XXS(const uint8_t *block, uint8_t *codes, float *step)
{
    for (int i = 0; i < 32; i++) {
        const uint8_t *w = block + 66 + i / 4 * 4;
        unsigned entry = iq3_xxs_codebook[block[2 + 2 * i]] | (unsigned)iq3_xxs_codebook[block[3 + 2 * i]] << 12;
        step[i / 4] = odd_step(f16_widen(load_u16(block)) / 4, bits_at(w, 28, 4));
        signed_run(entry, 3, iq3_xxs_magnitudes, even_signs(bits_at(w, i % 4 * 7, 7)), type_traits[TYPE_IQ3_XXS].zero,
                   codes + 8 * i);
    }
}

/* | d | u8 entry[64] | 1-bit high[64] | u8 signs[32] | 4-bit s[8] |     step d (2s + 1) */
INLINE void unpack_IQ3_S(const uint8_t *block, uint8_t *codes, float *step)
{
    for (int i = 0; i < 32; i++) {
        unsigned first = iq3_s_codebook[block[2 + 2 * i] | bits_at(block + 66, 2 * i, 1) << 8];
        unsigned second = iq3_s_codebook[block[3 + 2 * i] | bits_at(block + 66, 2 * i + 1, 1) << 8];
        step[i / 4] = odd_step(f16_widen(load_u16(block)), bits_at(block + 106, i / 4 * 4, 4));
        signed_run(first | second << 12, 3, iq3_s_magnitudes, block[74 + i], type_traits[TYPE_IQ3_S].zero,
                   codes + 8 * i);
    }
}

/* | d | u8 entry[32] | u16 h[8] |     high bits h[3r:3], step d (2 h[12:3] + 1), shift down if h[15:1] */
INLINE void unpack_IQ1_S(const uint8_t *block, uint8_t *codes, float *step)
{
    for (int i = 0; i < 32; i++) {
        unsigned h = load_u16(block + 34 + i / 4 * 2);
        step[i / 4] = odd_step(f16_widen(load_u16(block)) / 8, h >> 12 & 7);
        iq1_run(block[2 + i] | (h >> i % 4 * 3 & 7) << 8, h >> 15, codes + 8 * i);
    }
}

/* | u8 entry[32] | 4-bit h[32] | u16 s[4] |     high bits h[0:3], shift down if h[3:1]
 * Each s holds four 3-bit scales and, on top, four bits of d. */
INLINE void unpack_IQ1_M(const uint8_t *block, uint8_t *codes, float *step)
{
    unsigned d = 0;
    for (int k = 0; k < 4; k++)
        d |= bits_at(block + 48, 16 * k + 12, 4) << 4 * k;
    for (int i = 0; i < 32; i++) {
        unsigned h = bits_at(block + 32, 4 * i, 4);
        step[i / 2] = odd_step(f16_widen((uint16_t)d) / 8, bits_at(block + 48, i / 8 * 16 + i / 2 % 4 * 3, 3));
        iq1_run(block[i] | (h & 7) << 8, h >> 3, codes + 8 * i);
    }
}

#endif
