/* A W4A16 product on tensor cores, straight from Marlin's tiles. Lane 4c + t finds in 16 bytes of a tile all its codes
 * for eight products, numbered b = 2j + h: word j holds the pairs for the tile's rows 8b + c. No lane needs another's.
 */
#include "engine/cuda/kernels/lanes.h"

#define MARLIN_BLOCKS (MARLIN_TOKENS / 16)
#define BOTH_HALVES 0x00010001U

/* As F16, 0x6400 | code is 1024 + code. */
#define CODE_BASE (0x6400 * BOTH_HALVES)
#define ZERO_POINT (0x6408 * BOTH_HALVES)
#define HALF_ONE 0x3C00

struct four_words {
    uint32_t at[4];
} __attribute__((aligned(16)));

struct marlin_lane {
    int64_t token, row; /* the warp's first */
    int c, t;
    uint32_t scales[8];
    float sums[MARLIN_BLOCKS][8][4];
};

INLINE float marlin_scale(const struct marlin_arguments *a, int64_t index)
{
    return a->bf16_scales ? bf16_widen(a->scales[index]) : f16_widen(a->scales[index]);
}

/* Tokens past the last repeat it. */
INLINE void marlin_tile(const struct marlin_arguments *a, struct marlin_lane *own, int column)
{
    const struct four_words *tile = (const struct four_words *)(a->tiles + column / 8 * a->out.columns + 2 * own->row);
    struct four_words words = tile[4 * own->c + own->t];
    uint32_t inputs[MARLIN_BLOCKS][4];
    UNROLL
    for (int i = 0; i < 4 * MARLIN_BLOCKS; i++) {
        int64_t token = MIN(own->token + i / 4 * 16 + i % 2 * 8 + own->c, a->out.rows - 1);
        inputs[i / 4][i % 4] = ((const uint32_t *)matrix_row(a->prepared, token))[column / 2 + i / 2 % 2 * 4 + own->t];
    }
    UNROLL
    for (int b = 0; b < 8; b++) {
        uint32_t weights[2];
        UNROLL
        for (int u = 0; u < 2; u++)
            weights[u] = pair_rescale((words.at[b / 2] >> (b % 2 * 8 + 4 * u) & 15 * BOTH_HALVES) | CODE_BASE,
                                      ZERO_POINT, own->scales[b]);
        UNROLL
        for (int block = 0; block < MARLIN_BLOCKS; block++)
            warp_mma(inputs[block], weights, own->sums[block][b]);
    }
}

/* With one group, the scales lie in the order of the results and are applied to those. */
INLINE void marlin_store(const struct marlin_arguments *a, const struct marlin_lane *own, bool grouped)
{
    UNROLL
    for (int b = 0; b < 8; b++) {
        UNROLL
        for (int i = 0; i < 4 * MARLIN_BLOCKS; i++) {
            int64_t token = own->token + i / 2 * 8 + own->c;
            float scale = grouped ? 1 : marlin_scale(a, own->row + b / 4 * 32 + 8 * own->t + b % 4 * 2 + i % 2);
            if (token < a->out.rows)
                matrix_row(a->out, token)[own->row + 8 * b + 2 * own->t + i % 2] = own->sums[i / 4][b][i % 4] * scale;
        }
    }
}

KERNEL(marlin)
{
    int64_t tiles = a->out.columns / 64;
    struct marlin_lane own = {item / tiles * MARLIN_TOKENS, item % tiles * 64, lane / 4, lane % 4};
    bool grouped = a->group < a->columns;
    for (int first = 0, g = 0; first < a->columns; first += a->group, g++) {
        UNROLL
        for (int b = 0; b < 8; b++)
            own.scales[b] =
                BOTH_HALVES *
                (grouped ? to_half(marlin_scale(a, g * a->out.columns + own.row + 8 * own.c + b)) : HALF_ONE);
        for (int column = first; column < MIN(first + a->group, a->columns); column += 16)
            marlin_tile(a, &own, column);
    }
    marlin_store(a, &own, grouped);
}
