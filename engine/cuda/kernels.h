/* The GPU's kernels and their arguments. A warp of 32 lanes does each item of a launch, and warps share nothing. */
#ifndef INGOT_ENGINE_CUDA_KERNELS_H
#define INGOT_ENGINE_CUDA_KERNELS_H

#include "engine/matrix.h"
#include "engine/route_token.h"
#include "formats/layout/types.h"

#define WARP 32

/* Unless a comment says otherwise, an item is a row of the result. */

/* to[t] = from[rows[t]], or from[t] without `rows`. Bits are kept, so it also moves what is not F32. */
struct copy_arguments {
    struct matrix from, to;
    const int32_t *rows;
};

/* An item is MOVED_WORDS words. */
#define MOVED_WORDS 1024
struct move_arguments {
    const float *from;
    float *to;
    int64_t count;
};

enum mapping { MAP_CLEAR, MAP_ADD, MAP_CLAMP, MAP_SOFT_CAP, MAP_BF16 };

/* `value` is the scale of `other`, or the bound. */
struct map_arguments {
    enum mapping mapping;
    float value;
    struct matrix x, other;
};

struct activate_arguments {
    enum activation activation;
    struct matrix x, up;
};

/* An item is a piece of a row, `width` wide. */
struct normalize_arguments {
    struct matrix in, out;
    const float *gain, *bias;
    int width;
    bool centred;
    float epsilon;
};

struct rotate_arguments {
    struct matrix heads, table;
    int64_t first_position, positions;
    int head_size, offset;
    bool adjacent;
};

struct mix_arguments {
    struct matrix from, to;
    const int32_t *starts, *rows;
    const float *weights;
    float scale;
};

/* A lane is a token. */
struct route_arguments {
    struct route_rule rule;
    struct matrix logits, scratch;
    const float *bias;
    struct choice *chosen;
};

/* The reference's logits have no data if there is none. */
struct score_arguments {
    struct logit_tile tile, reference;
};

/* The input of products. A row holds F16 values and, in its last word, the F32 power of two that they were divided by
 * to fit F16's range. As a matrix, it has a column for each word. */
static inline int64_t prepared_words(int64_t columns)
{
    return round_up(columns + 2, 64) / 2;
}

struct prepare_arguments {
    struct matrix values, prepared;
    enum rounding rounding;
};

/* Stored weights to F16. An item is DECODED_WEIGHTS of them. */
#define DECODED_WEIGHTS (WARP * MAX_BLOCK)
struct decode_arguments {
    enum type type;
    const uint8_t *stored;
    uint16_t *halves;
    int64_t count;
};

/* Gives a product back its inputs' powers of two, and adds the bias, which may be NULL. */
struct finish_arguments {
    struct matrix prepared, out;
    const float *bias;
};

/* A product with symmetric 4-bit tiles, as a file holds them. An item is MARLIN_TOKENS by a tile's rows. */
#define MARLIN_TOKENS 64
struct marlin_arguments {
    struct matrix prepared, out;
    const uint32_t *tiles;
    const uint16_t *scales;
    int columns, group;
    bool bf16_scales;
};

/* Some positions of some chunks, in the order that a batched product wants: chunk, shared head, position, and the
 * `group` heads that share it. An item is one head at one position. */
struct head_order {
    int shared, group;
    int first, count; /* of a chunk's `chunk_rows` rows */
    int64_t chunk_rows;
};

/* Scores need more digits than F16 has, since a key's bias can dwarf what tells keys apart. A query or a key is
 * therefore split into a high and a low F16, and laid out three times as long, so that the dot product is hh + hl + lh.
 */
enum head_kind { HEADS_OF_VALUES, HEADS_OF_KEYS, HEADS_OF_QUERIES };
#define SPLIT_PARTS 3

struct pack_heads_arguments {
    enum head_kind kind;
    struct head_order order;
    struct matrix from;
    uint16_t *halves;
    float scale;
};

/* A row for each item of `order`, with a column for each key from `first_key` on. */
struct scored_keys {
    struct head_order order;
    struct matrix scores;
    int first_query, first_key;
    uint32_t *mask; /* a row of `mask_words` for each of a chunk's `length` positions; it may be NULL */
    int64_t mask_words, length;
};

/* The weights have the scores' stride, and are still to be divided by their sums. */
struct softmax_arguments {
    struct scored_keys keys;
    uint16_t *weights;
    float *sums;
    const float *sinks;
    int window;
    float cap, alibi;
};

struct unpack_heads_arguments {
    struct head_order order;
    const float *results, *sums;
    struct matrix out;
};

/* An item is a position, with all its heads. It fills that row of the mask. */
struct choose_arguments {
    struct scored_keys keys;
    struct matrix weights;
    int top;
};

/* An item is a head of queries, keys or values at one position. */
struct convolve_arguments {
    struct matrix inputs, mixed;
    const float *taps;
    struct delta_net net;
    int64_t length;
};

/* An item is a lane's worth of one value head's channels, through one chunk. */
struct scan_arguments {
    struct matrix mixed, rates, out;
    const float *decay, *bias;
    struct delta_net net;
    bool tiled;
    int64_t length;
};

/* An item is a lane's worth of columns, over one of `pieces` shares of the rows. Each share has its own sums. */
struct squares_arguments {
    struct matrix input;
    const int32_t *rows;
    int64_t pieces;
    double *sums;
};

struct energies_arguments {
    struct samples samples;
    float *energies;
};

struct combine_arguments {
    const struct weighted_row *first, *second;
    struct matrix out;
};

struct pack_samples_arguments {
    struct samples samples;
    uint16_t *bf16;
};

/* clang-format off */
#define KERNELS(X)                                                                   \
    X(copy) X(move) X(map) X(activate) X(normalize) X(rotate) X(mix) X(route) X(score) \
    X(prepare) X(decode) X(finish) X(marlin)                                         \
    X(pack_heads) X(softmax) X(unpack_heads) X(choose) X(convolve) X(scan)           \
    X(squares) X(energies) X(combine) X(pack_samples)
/* clang-format on */

#define KERNEL_ENUMERATOR(name) KERNEL_##name,
enum kernel { KERNELS(KERNEL_ENUMERATOR) KERNEL_COUNT };

#endif
