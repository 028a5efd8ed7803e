/* Writes the lattice types, whose bytes formats/layout/lattice.h describes. */
#ifndef INGOT_FORMATS_LAYOUT_LATTICE_PACK_H
#define INGOT_FORMATS_LAYOUT_LATTICE_PACK_H

#include "formats/layout/types.h"

#define RUN 8
#define BLOCK_RUNS (MAX_BLOCK / RUN)

struct lattice_block {
    uint16_t d;
    uint8_t scales[MAX_GROUPS];
    uint16_t entries[BLOCK_RUNS][2]; /* numbers in the codebook; only IQ3 has the second */
    uint8_t signs[BLOCK_RUNS];       /* a bit for each negative weight; in IQ1, all ones for a shift down */
};

void lattice_pack(enum type type, const struct lattice_block *block, uint8_t *out);

#endif
