/* ggml's tensor types, and the few more in which checkpoints are read. */
#ifndef INGOT_FORMATS_LAYOUT_TYPES_H
#define INGOT_FORMATS_LAYOUT_TYPES_H

#include "common/base.h"

/* How a runtime rounds activations before it multiplies them with a type. */
enum rounding { ROUND_NONE, ROUND_F16, ROUND_BF16, ROUND_INT8_PER_32, ROUND_INT8_PER_256, ROUND_INT8_PER_TOKEN };

/* Every block type unpacks to one form. Weight i, of group g = i / group, is
 *
 *     step[g] * level(code[i]) - offset[g]
 *
 * where level is code - zero, or levels[code] in a type with a table. Only an affine type has offsets.
 *
 *   name     id  weights bytes group bits zero affine levels      activations */
/* clang-format off */
#define PLANAR_TYPES(X)                                                        \
    X(Q4_0,     2,  32,  18, 32, 4,   8, false, NULL,       ROUND_INT8_PER_32)  \
    X(Q4_1,     3,  32,  20, 32, 4,   0, true,  NULL,       ROUND_INT8_PER_32)  \
    X(Q5_0,     6,  32,  22, 32, 5,  16, false, NULL,       ROUND_INT8_PER_32)  \
    X(Q5_1,     7,  32,  24, 32, 5,   0, true,  NULL,       ROUND_INT8_PER_32)  \
    X(Q8_0,     8,  32,  34, 32, 8, 128, false, NULL,       ROUND_INT8_PER_32)  \
    X(Q2_K,    10, 256,  84, 16, 2,   0, true,  NULL,       ROUND_INT8_PER_256) \
    X(Q3_K,    11, 256, 110, 16, 3,   4, false, NULL,       ROUND_INT8_PER_256) \
    X(Q4_K,    12, 256, 144, 32, 4,   0, true,  NULL,       ROUND_INT8_PER_256) \
    X(Q5_K,    13, 256, 176, 32, 5,   0, true,  NULL,       ROUND_INT8_PER_256) \
    X(Q6_K,    14, 256, 210, 16, 6,  32, false, NULL,       ROUND_INT8_PER_256) \
    X(IQ4_NL,  20,  32,  18, 32, 4,   0, false, iq4_levels, ROUND_INT8_PER_32)  \
    X(IQ4_XS,  23, 256, 136, 32, 4,   0, false, iq4_levels, ROUND_INT8_PER_256) \
    X(TQ2_0,   35, 256,  66, 32, 2,   1, false, NULL,       ROUND_INT8_PER_256) \
    X(Q2_0,    42,  64,  18, 32, 2,   1, false, NULL,       ROUND_INT8_PER_32)

#define OTHER_BLOCK_TYPES(X)                                                   \
    X(IQ2_XXS, 16, 256,  66, 32, 7,  64, false, NULL,       ROUND_INT8_PER_256) \
    X(IQ2_XS,  17, 256,  74, 16, 7,  64, false, NULL,       ROUND_INT8_PER_256) \
    X(IQ3_XXS, 18, 256,  98, 32, 7,  64, false, NULL,       ROUND_INT8_PER_256) \
    X(IQ1_S,   19, 256,  50, 32, 5,  16, false, NULL,       ROUND_INT8_PER_256) \
    X(IQ3_S,   21, 256, 110, 32, 5,  16, false, NULL,       ROUND_INT8_PER_256) \
    X(IQ2_S,   22, 256,  82, 16, 7,  64, false, NULL,       ROUND_INT8_PER_256) \
    X(IQ1_M,   29, 256,  56, 16, 5,  16, false, NULL,       ROUND_INT8_PER_256) \
    X(TQ1_0,   34, 256,  54, 32, 2,   1, false, NULL,       ROUND_INT8_PER_256) \
    X(MXFP4,   39,  32,  17, 32, 4,   0, false, fp4_levels, ROUND_INT8_PER_32)  \
    X(NVFP4,   40,  64,  36, 16, 4,   0, false, fp4_levels, ROUND_INT8_PER_32)  \
    X(Q1_0,    41, 128,  18, 32, 2,   1, false, NULL,       ROUND_INT8_PER_32)  \
    X(ROW_I8,  43,  32,  36, 32, 8, 128, false, NULL,       ROUND_INT8_PER_TOKEN) \
    X(GROUP_I8, 44, 32,  36, 32, 8, 128, false, NULL,       ROUND_BF16)

#define LATTICE_TYPES(X) X(IQ1_S) X(IQ1_M) X(IQ2_XXS) X(IQ2_XS) X(IQ2_S) X(IQ3_XXS) X(IQ3_S)

#define BLOCK_TYPES(X) PLANAR_TYPES(X) OTHER_BLOCK_TYPES(X)

#define TYPE_ENUMERATOR(name, id, ...) TYPE_##name = (id),
enum type {
    TYPE_NONE = -1,
    TYPE_F32 = 0, TYPE_F16 = 1, TYPE_BF16 = 30,
    TYPE_I8 = 24, TYPE_I16 = 25, TYPE_I32 = 26, TYPE_I64 = 27, TYPE_F64 = 28, /* only ever copied */
    BLOCK_TYPES(TYPE_ENUMERATOR)
    GGML_TYPE_COUNT = TYPE_ROW_I8, /* the rest are ours: packed matrices are read as these blocks */
    TYPE_GROUP_F8 = TYPE_GROUP_I8 + 1, /* an F32 scale and 32 E4M3 values; it has no common form */
    TYPE_U8, TYPE_F8_E4M3, TYPE_F8_E8M0, /* parts of packed matrices */
    TYPE_COUNT,
};
/* clang-format on */

#define MAX_BLOCK 256
#define MAX_GROUPS 16

struct type_traits {
    const char *name; /* NULL for an id that is not a tensor type */
    int block, bytes; /* weights and bytes in a block */
    int group, bits, zero;
    bool affine;
    const int8_t *levels;
    enum rounding rounding;
};

static const int8_t iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
static const int8_t fp4_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}; /* twice E2M1 */

/* In the header so that code specialised for a type sees constants. */
#define TYPE_TRAITS(name, id, ...) [id] = {#name, __VA_ARGS__},
static const struct type_traits type_traits[TYPE_COUNT] = {
    [TYPE_F32] = {"F32", 1, 4, .rounding = ROUND_NONE},
    [TYPE_F16] = {"F16", 1, 2, .rounding = ROUND_F16},
    [TYPE_BF16] = {"BF16", 1, 2, .rounding = ROUND_BF16},
    [TYPE_I8] = {"I8", 1, 1, .rounding = ROUND_NONE},
    [TYPE_I16] = {"I16", 1, 2, .rounding = ROUND_NONE},
    [TYPE_I32] = {"I32", 1, 4, .rounding = ROUND_NONE},
    [TYPE_I64] = {"I64", 1, 8, .rounding = ROUND_NONE},
    [TYPE_F64] = {"F64", 1, 8, .rounding = ROUND_NONE},
    [TYPE_U8] = {"U8", 1, 1, .rounding = ROUND_NONE},
    [TYPE_F8_E4M3] = {"F8_E4M3", 1, 1, .rounding = ROUND_NONE},
    [TYPE_F8_E8M0] = {"F8_E8M0", 1, 1, .rounding = ROUND_NONE},
    [TYPE_GROUP_F8] = {"GROUP_F8", 32, 36, 32, 8, .rounding = ROUND_BF16},
    BLOCK_TYPES(TYPE_TRAITS) /* and the block types */
};

static inline const char *type_name(enum type type)
{
    return type_traits[type].name;
}

static inline bool type_is_float(enum type type)
{
    return type == TYPE_F32 || type == TYPE_F16 || type == TYPE_BF16;
}

static inline bool type_is_quantized(enum type type)
{
    return type_traits[type].block > 1;
}

static inline bool type_is_fp4(enum type type)
{
    return type == TYPE_MXFP4 || type == TYPE_NVFP4;
}

static inline bool type_has_int8_inputs(enum type type)
{
    return type_traits[type].rounding >= ROUND_INT8_PER_32;
}

static inline bool type_is_decodable(enum type type)
{
    return type_is_float(type) || type_is_quantized(type);
}

/* The size of `count` weights, a whole number of blocks. */
static inline int64_t type_bytes(enum type type, int64_t count)
{
    return count / type_traits[type].block * type_traits[type].bytes;
}

/* By name, in any case; TYPE_NONE if there is none. */
enum type type_from_name(const char *name);

#endif
