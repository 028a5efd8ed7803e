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

void lattice_index_build(struct lattice_index *index, const struct lattice *lattice)
{
    for (int number = 0; number < lattice->size; number++) {
        unsigned entry = lattice->codebook[number];
        index->numbers[half_number(lattice->length, entry, 1)][half_number(lattice->length, entry, 0)] =
            (uint16_t)number;
    }
}
