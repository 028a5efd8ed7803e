/* Trying every entry of a codebook, for code that is compiled once for each instruction set. */
#ifndef INGOT_QUANT_LATTICE_SEARCH_H
#define INGOT_QUANT_LATTICE_SEARCH_H

#include "common/simd.h"
#include "quant/lattice.h"

/* The least sum of the costs of an entry's two halves. Both arrays go by `half_number`. */
vuint ISA_SYMBOL(cheapest_entry)(const struct lattice *lattice, const vuint *firsts, const vuint *seconds);

#endif
