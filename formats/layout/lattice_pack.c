#include "formats/layout/lattice_pack.h"

#include <assert.h>
#include <string.h>

/* A block as little-endian words, so that a field is one or two shifts. */
typedef uint64_t words[14];

INLINE void put(words out, int byte, int bit, int count, unsigned value)
{
    int at = 8 * byte + bit;
    uint64_t field = value & ((1U << count) - 1);
    out[at / 64] |= field << at % 64;
    if (at % 64 + count > 64)
        out[at / 64 + 1] |= field >> (64 - at % 64);
}

INLINE void put_run(enum type type, const struct lattice_block *block, int i, words out)
{
    unsigned entry = block->entries[i][0], second = block->entries[i][1], signs = block->signs[i];
    int g = i / 4, r = i % 4;
    switch (type) {
    case TYPE_IQ2_XXS:
        put(out, 2 + 8 * g + r, 0, 8, entry);
        put(out, 6 + 8 * g, 7 * r, 7, signs);
        put(out, 6 + 8 * g, 28, 4, block->scales[g]);
        break;
    case TYPE_IQ2_XS:
        put(out, 2 + 2 * i, 0, 16, entry | signs << 9);
        put(out, 66, i / 2 * 4, 4, block->scales[i / 2]);
        break;
    case TYPE_IQ2_S:
        put(out, 2 + i, 0, 8, entry);
        put(out, 34 + i, 0, 8, signs);
        put(out, 66, 2 * i, 2, entry >> 8);
        put(out, 74, i / 2 * 4, 4, block->scales[i / 2]);
        break;
    case TYPE_IQ3_XXS:
        put(out, 2 + 2 * i, 0, 16, entry | second << 8);
        put(out, 66 + 4 * g, 7 * r, 7, signs);
        put(out, 66 + 4 * g, 28, 4, block->scales[g]);
        break;
    case TYPE_IQ3_S:
        put(out, 2 + 2 * i, 0, 16, (entry & 0xFF) | second << 8);
        put(out, 66, 2 * i, 2, entry >> 8 | second >> 8 << 1);
        put(out, 74 + i, 0, 8, signs);
        put(out, 106, 4 * g, 4, block->scales[g]);
        break;
    case TYPE_IQ1_S:
        put(out, 2 + i, 0, 8, entry);
        put(out, 34 + 2 * g, 3 * r, 3, entry >> 8);
        put(out, 34 + 2 * g, 12, 4, block->scales[g] | signs << 3);
        break;
    default:
        put(out, i, 0, 8, entry);
        put(out, 32, 4 * i, 4, entry >> 8 | signs << 3);
        put(out, 48 + i / 8 * 2, i / 2 % 4 * 3, 3, block->scales[i / 2]);
        put(out, 48 + i / 8 * 2, 12, 4, block->d >> i / 8 * 4);
    }
}

INLINE void pack_as(enum type type, const struct lattice_block *block, uint8_t *out)
{
    words bits = {type == TYPE_IQ1_M ? 0 : block->d};
    UNROLL
    for (int i = 0; i < BLOCK_RUNS; i++)
        put_run(type, block, i, bits);
    memcpy(out, bits, (size_t)type_traits[type].bytes);
}

void lattice_pack(enum type type, const struct lattice_block *block, uint8_t *out)
{
#define PACK(name)                        \
    case TYPE_##name:                     \
        pack_as(TYPE_##name, block, out); \
        break;

    switch (type) {
        LATTICE_TYPES(PACK)
    default:
        assert(!"not a lattice type");
    }
}
