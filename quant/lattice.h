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
#define MAX_BRANCHES (2048 / BRANCH_WIDTH + MAX_HALVES)
#define BRANCH_WIDTH 4

/* A run's cost is the sum of those of an entry's two halves, and there are few distinct halves. So every entry is tried
 * by one load and one minimum. Halves are numbered by their symbols as digits, the first weight's lowest. */
struct lattice_index {
    struct branch {
        uint16_t second, firsts[BRANCH_WIDTH]; /* entries that share a second half, times the `stride` asked for */
    } branches[MAX_BRANCHES];
    int branch_count;
    uint8_t half_numbers[256];
    uint16_t entry_numbers[MAX_HALVES][MAX_HALVES]; /* [second][first] */
};

/* It takes a few microseconds. */
void lattice_index_build(struct lattice_index *index, const struct lattice *lattice, int stride);

static inline int lattice_entry_number(const struct lattice_index *index, int half_bits, unsigned entry)
{
    unsigned mask = (1U << half_bits) - 1;
    return index->entry_numbers[index->half_numbers[entry >> half_bits & mask]][index->half_numbers[entry & mask]];
}

#endif
