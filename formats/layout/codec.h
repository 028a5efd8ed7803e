/* Stored weights to F32 and back, where that takes no search. Pointers need no alignment. */
#ifndef INGOT_FORMATS_LAYOUT_CODEC_H
#define INGOT_FORMATS_LAYOUT_CODEC_H

#include "common/cpu.h"
#include "formats/layout/types.h"

struct codec {
    /* For a decodable type; `count` is a whole number of blocks. */
    void (*decode)(enum type type, const void *from, int64_t count, float *to);

    /* To F32, F16 or BF16. */
    void (*narrow)(enum type type, const float *from, int64_t count, void *to);

    /* As blocks_unpack. */
    void (*unpack)(enum type type, const uint8_t *from, int64_t count, uint8_t *codes, float *step, float *offset);

    /* The index of the first value that is NaN or of greater magnitude than `limit`, or -1. */
    int64_t (*find_beyond)(const float *values, int64_t count, float limit);

    /* to += scale * left * right, for dense matrices. Every target gives the same bits. */
    void (*add_product)(const float *left, const float *right, int64_t rows, int64_t depth, int64_t columns,
                        float scale, float *to);
};

const struct codec *codec_for(enum isa isa);

#endif
