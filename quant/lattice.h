/* Grids that round a run of weights together, to an entry of a codebook. */
#ifndef INGOT_QUANT_LATTICE_H
#define INGOT_QUANT_LATTICE_H

#include "formats/layout/lattice_pack.h"

enum lattice_signs {
    SIGNS_FREE,
    SIGNS_EVEN,  /* a run has an even number of negatives */
    SHIFT_RUN,   /* entries have their own signs, and each run moves up or down by one level */
    SHIFT_GROUP, /* likewise, each group */
};

/* A weight is d * unit * (2 scale + 1) * level. */
struct lattice {
    const uint16_t *codebook; /* sorted */
    int size, length;         /* entries; weights in an entry, which is RUN or half of it */
    const uint8_t *magnitudes;
    enum lattice_signs signs;
    float unit;
    int largest_scale;

    float typical_level; /* the root mean square of a group, in steps, that the codebook suits best */
    int trials;          /* scales that are searched for each group */
};

/* NULL for other types. */
const struct lattice *lattice_of(enum type type);

#define MAX_HALVES 81

/* An entry has two halves, of which there are few kinds. They are numbered by their symbols as digits, the first
 * weight's lowest. */
INLINE int half_number(int length, unsigned entry, int half)
{
    unsigned bits = length == RUN ? entry >> 8 * half & 255 : entry >> 6 * half & 63;
    return (int)(length == RUN ? bits % 4 + bits / 4 % 4 * 3 + bits / 16 % 4 * 9 + bits / 64 * 27 : bits);
}

/* Each entry's place in its codebook, by its second and its first half. */
struct lattice_index {
    uint16_t numbers[MAX_HALVES][MAX_HALVES];
};

/* It takes a few microseconds. */
void lattice_index_build(struct lattice_index *index, const struct lattice *lattice);

static inline int lattice_entry_number(const struct lattice_index *index, int length, unsigned entry)
{
    return index->numbers[half_number(length, entry, 1)][half_number(length, entry, 0)];
}

#endif
