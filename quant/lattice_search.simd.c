#include "quant/lattice_search.h"

#include "formats/layout/codebooks.h"

/* A codebook is sorted by its second halves. Unrolled, each entry is one minimum with a constant address. */
INLINE vuint search(const uint16_t *codebook, int size, int length, const vuint *firsts, const vuint *seconds)
{
    vuint best = ~(vuint){0}, least = best;
#if !defined(SIMD_GENERIC) && !defined(__SANITIZE_ADDRESS__)
#pragma GCC unroll 2048
#endif
    for (int i = 0; i < size; i++) {
        int second = half_number(length, codebook[i], 1);
        least = v_min_unsigned(least, firsts[half_number(length, codebook[i], 0)]);
        if (i + 1 == size || half_number(length, codebook[i + 1], 1) != second) {
            best = v_min_unsigned(best, least + seconds[second]);
            least = ~(vuint){0};
            __asm__ volatile("" ::: "memory"); /* or GCC would load every half once, and spill it */
        }
    }
    return best;
}

/* Its size and its entries' length tell a codebook from the others. */
vuint ISA_SYMBOL(cheapest_entry)(const struct lattice *lattice, const vuint *firsts, const vuint *seconds)
{
#define IF_CODEBOOK(codebook, weights)                                            \
    if (lattice->size == (int)COUNT_OF(codebook) && lattice->length == (weights)) \
        return search(codebook, COUNT_OF(codebook), weights, firsts, seconds);

    IF_CODEBOOK(iq2_xxs_codebook, RUN)
    IF_CODEBOOK(iq2_xs_codebook, RUN)
    IF_CODEBOOK(iq2_s_codebook, RUN)
    IF_CODEBOOK(iq3_xxs_codebook, RUN / 2)
    IF_CODEBOOK(iq3_s_codebook, RUN / 2)
    assert(lattice->size == COUNT_OF(iq1_codebook));
    return search(iq1_codebook, COUNT_OF(iq1_codebook), RUN, firsts, seconds);
}
