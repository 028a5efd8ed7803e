#include "quant/lattice.h"

#include "formats/layout/codebooks.h"

/* clang-format off */
static const struct lattice lattices[TYPE_COUNT] = {
    /*                                                                          unit  scale  level trials */
    [TYPE_IQ1_S]   = {iq1_codebook,     2048, 8, NULL,               SHIFT_GROUP, 0.125F,  7,  7.0F, 1},
    [TYPE_IQ1_M]   = {iq1_codebook,     2048, 8, NULL,               SHIFT_RUN,   0.125F,  7,  7.0F, 3},
    [TYPE_IQ2_XXS] = {iq2_xxs_codebook,  256, 8, iq2_magnitudes,     SIGNS_EVEN,  0.125F, 15, 24.0F, 4},
    [TYPE_IQ2_XS]  = {iq2_xs_codebook,   512, 8, iq2_magnitudes,     SIGNS_EVEN,  0.125F, 15, 25.0F, 4},
    [TYPE_IQ2_S]   = {iq2_s_codebook,   1024, 8, iq2_magnitudes,     SIGNS_FREE,  0.125F, 15, 25.0F, 3},
    [TYPE_IQ3_XXS] = {iq3_xxs_codebook,  256, 4, iq3_xxs_magnitudes, SIGNS_EVEN,  0.25F,  15, 27.0F, 4},
    [TYPE_IQ3_S]   = {iq3_s_codebook,    512, 4, iq3_s_magnitudes,   SIGNS_FREE,  1,      15,  6.7F, 3},
};
/* clang-format on */

const struct lattice *lattice_of(enum type type)
{
    return lattices[type].codebook ? &lattices[type] : NULL;
}

void lattice_index_build(struct lattice_index *index, const struct lattice *lattice, int stride)
{
    int half_bits = lattice->length == RUN ? 8 : 6, filled = BRANCH_WIDTH;
    for (int half = 0; half < 1 << half_bits; half++)
        index->half_numbers[half] =
            (uint8_t)(lattice->length == RUN ? half % 4 + half / 4 % 4 * 3 + half / 16 % 4 * 9 + half / 64 * 27 : half);

    struct branch *branch = NULL;
    index->branch_count = 0;
    for (int number = 0; number < lattice->size; number++) {
        int second = index->half_numbers[lattice->codebook[number] >> half_bits];
        int first = index->half_numbers[lattice->codebook[number] & ((1 << half_bits) - 1)];
        index->entry_numbers[second][first] = (uint16_t)number;
        if (filled == BRANCH_WIDTH || branch->second != second * stride) {
            branch = &index->branches[index->branch_count++];
            branch->second = (uint16_t)(second * stride);
            filled = 0;
        }
        for (int i = filled++; i < BRANCH_WIDTH; i++)
            branch->firsts[i] = (uint16_t)(first * stride);
    }
}
