/* The codebooks of the lattice types. They are constants of ggml's formats (MIT licence, the ggml authors).
 *
 * An entry holds one small index per weight, lowest bits first: 8 of 2 bits for IQ1 and IQ2, 4 of 3 bits for IQ3.
 * An index selects a magnitude; in IQ1 it is the value plus 1. */
#ifndef INGOT_FORMATS_LAYOUT_CODEBOOKS_H
#define INGOT_FORMATS_LAYOUT_CODEBOOKS_H

#include <stdint.h>

extern const uint8_t iq2_magnitudes[4], iq3_xxs_magnitudes[8], iq3_s_magnitudes[8];

extern const uint16_t iq1_codebook[2048];
extern const uint16_t iq2_xxs_codebook[256], iq2_xs_codebook[512], iq2_s_codebook[1024];
extern const uint16_t iq3_xxs_codebook[256], iq3_s_codebook[512];

#endif
