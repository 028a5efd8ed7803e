/* Products with a block of weight rows. The weights are unpacked once into panels that stay in the L2 cache, a slab of
 * columns at a time, and every token then streams past them. */
#include "engine/cpu/kernels.h"

#include "engine/cpu/tile_float.h"
#include "engine/cpu/tile_int8.h"
#include "formats/layout/codec.h"

#define FLOAT_DEPTH (SIMD_REGISTERS == 32 ? 768 : 256)
#define INT8_DEPTH (SIMD_REGISTERS == 32 ? 2048 : 1024)
#define UNPACK_DEPTH 512

extern const struct codec ISA_SYMBOL(codec);
#define CODEC ISA_SYMBOL(codec)

union scratch {
    struct {
        vfloat panels[BLOCK_ROWS / FLOAT_PANEL][FLOAT_DEPTH][FLOAT_VECTORS];
        float decoded[LANES][FLOAT_DEPTH + 16];
    };
    struct {
        vfloat codes[INT8_DEPTH / 4][INT8_VECTORS], steps[INT8_DEPTH / 16][INT8_VECTORS],
            offsets[INT8_DEPTH / 16][INT8_VECTORS];
    } int8[BLOCK_ROWS / INT8_PANEL];
};

/* Whether rounded inputs are BF16 pairs for the hardware's dot product. Otherwise 16-bit values are kept as F32. */
static bool uses_pairs(enum type type, int64_t columns)
{
#ifdef SIMD_BF16
    return type == TYPE_BF16 && columns % 2 == 0;
#else
    (void)type, (void)columns;
    return false;
#endif
}

static int form(enum type type)
{
    const struct type_traits *traits = &type_traits[type];
    return (int)traits->rounding |
           (type_has_int8_inputs(type) ? traits->group << 8 | int8_centre(traits) << 16 : uses_pairs(type, 2) << 8);
}

static int64_t rounded_bytes(enum type type, int64_t columns)
{
    if (type_has_int8_inputs(type))
        return columns / 32 * (int64_t)sizeof(struct int8_inputs);
    return type_bytes(uses_pairs(type, columns) ? TYPE_BF16 : TYPE_F32, columns);
}

INLINE void round_int8(struct int8_shape shape, enum rounding rounding, int centre, const float *row, int64_t columns,
                       struct int8_inputs *blocks)
{
    int64_t span = rounding == ROUND_INT8_PER_TOKEN ? columns : shape.span;
    for (int64_t first = 0; first < columns; first += span) {
        vfloat largest = v_all(0), poison = v_all(0); /* a maximum loses NaN; a product with zero keeps it */
        for (int64_t i = 0; i < span; i += LANES) {
            largest = v_max(v_abs(v_load(row + first + i)), largest);
            poison = v_fma(v_load(row + first + i), v_all(0), poison);
        }
        float scale = v_largest(largest) * (1.0F / 127), inverse = scale > 1e-30F ? 1 / scale : 0;
        scale = (rounding == ROUND_INT8_PER_32 ? f16_widen(f16_narrow(scale)) : scale) + v_sum(poison);

        for (int64_t at = first; at < first + span; at += 32) {
            struct int8_inputs *block = &blocks[at / 32];
            block->scale = scale;
            for (int i = 0; i < 32; i += LANES)
                v_store_bytes(block->values + i, v_int(v_round(v_clamp(v_load(row + at + i) * inverse, -127, 127))));
            for (int half = 0; half < 32 / shape.group; half++) {
                int sum = 0;
                for (int i = 0; i < shape.group; i++)
                    sum += block->values[16 * half + i];
                block->sum[half] = (float)sum;
                block->start[half] = int8_start(block->values + 16 * half, shape, centre);
            }
        }
    }
}

static void round_row(enum type type, const float *row, int64_t columns, void *rounded)
{
    if (type_has_int8_inputs(type)) {
        struct int8_shape shape = int8_shape_of(&type_traits[type]);
        int centre = int8_centre(&type_traits[type]);
        if (shape.group == 16)
            round_int8((struct int8_shape){16, shape.span, .dot = shape.dot}, type_traits[type].rounding, centre, row,
                       columns, rounded);
        else
            round_int8((struct int8_shape){32, shape.span, .dot = shape.dot}, type_traits[type].rounding, centre, row,
                       columns, rounded);
    } else if (uses_pairs(type, columns)) {
        CODEC.narrow(type, row, columns, rounded);
    } else {
        uint16_t halves[MAX_BLOCK];
        enum type half = type_traits[type].rounding == ROUND_F16 ? TYPE_F16 : TYPE_BF16;
        for (int64_t at = 0; at < columns; at += MAX_BLOCK) {
            CODEC.narrow(half, row + at, MIN(MAX_BLOCK, columns - at), halves);
            CODEC.decode(half, halves, MIN(MAX_BLOCK, columns - at), (float *)rounded + at);
        }
    }
}

/* The stored weights of `row`, from `column` on. Rows past the block repeat its last one. */
static const uint8_t *weights_at(const struct block_product *product, int64_t row, int64_t column)
{
    return product->weights + type_bytes(product->type, MIN(row, product->out.columns - 1) * product->columns + column);
}

/* Likewise for tokens. */
INLINE const char *input_row(const struct block_product *product, int64_t token)
{
    token = MIN(token, product->out.rows - 1);
    return product->input + (product->inputs ? product->inputs[token] : token) * product->input_stride;
}

/* Writes a tile of `tokens` x `vectors` sums to the output, or adds it. */
INLINE void store_tile(struct matrix out, int64_t token, int64_t row, int tokens, int vectors, const vfloat *sums,
                       bool add)
{
    bool whole = token + tokens <= out.rows && row + vectors * LANES <= out.columns;
    UNROLL
    for (int t = 0; t < tokens; t++) {
        UNROLL
        for (int v = 0; v < vectors; v++) {
            float *to = matrix_row(out, token + t) + row + v * LANES;
            int64_t count = whole ? LANES : token + t < out.rows ? out.columns - row - v * LANES : 0;
            vfloat sum = sums[t * vectors + v];
            v_store_some(to, count, add ? sum + v_load_some(to, count, 0) : sum);
        }
    }
}

static void pack_float(const struct block_product *product, int64_t column, int64_t count, bool pairs,
                       union scratch *scratch)
{
    for (int64_t row = 0; row < round_up(product->out.columns, FLOAT_PANEL); row += LANES) {
        for (int lane = 0; lane < LANES; lane++)
            if (pairs)
                memcpy(scratch->decoded[lane], weights_at(product, row + lane, column), 2 * (size_t)count);
            else
                CODEC.decode(product->type, weights_at(product, row + lane, column), count, scratch->decoded[lane]);
        gather_lanes(scratch->decoded, sizeof scratch->decoded[0], LANES, pairs ? count / 2 : count,
                     &scratch->panels[row / FLOAT_PANEL][0][row % FLOAT_PANEL / LANES], FLOAT_VECTORS);
    }
}

INLINE void multiply_float(const struct block_product *product, bool pairs, union scratch *scratch)
{
    int64_t per_word = pairs ? 2 : 1, slab = FLOAT_DEPTH * per_word;
    for (int64_t column = 0; column < product->columns; column += slab) {
        int64_t count = MIN(slab, product->columns - column);
        pack_float(product, column, count, pairs, scratch);
        for (int64_t token = 0; token < product->out.rows; token += FLOAT_INPUTS) {
            const float *inputs[FLOAT_INPUTS];
            for (int t = 0; t < FLOAT_INPUTS; t++)
                inputs[t] = (const float *)input_row(product, token + t) + column / per_word;
            for (int64_t row = 0; row < product->out.columns; row += FLOAT_PANEL) {
                vfloat sums[FLOAT_INPUTS][FLOAT_VECTORS] = {0};
                tile_float(scratch->panels[row / FLOAT_PANEL][0], count / per_word, inputs, 1, pairs, sums);
                store_tile(product->out, token, row, FLOAT_INPUTS, FLOAT_VECTORS, sums[0], column > 0);
            }
        }
    }
}

/* One vector of rows, for at most UNPACK_DEPTH columns. The outputs are strided as a panel's arrays are. */
static void pack_int8_lanes(const struct block_product *product, int64_t row, int64_t column, int64_t count,
                            vfloat *codes, vfloat *steps, vfloat *offsets)
{
    const struct type_traits *traits = &type_traits[product->type];
    struct {
        uint8_t codes[UNPACK_DEPTH];
        float steps[UNPACK_DEPTH / 16], offsets[UNPACK_DEPTH / 16];
    } rows[LANES] __attribute__((aligned(64)));
    for (int lane = 0; lane < LANES; lane++)
        CODEC.unpack(product->type, weights_at(product, row + lane, column), count, rows[lane].codes, rows[lane].steps,
                     rows[lane].offsets);

    int64_t groups = count / traits->group;
    gather_lanes(rows[0].codes, sizeof rows[0], LANES, count / 4, codes, INT8_VECTORS);
    gather_lanes(rows[0].steps, sizeof rows[0], LANES, groups, steps, INT8_VECTORS);
    if (traits->affine) /* the kernel adds offsets, to centred levels */
        gather_lanes(rows[0].offsets, sizeof rows[0], LANES, groups, offsets, INT8_VECTORS);
    for (int64_t i = 0; traits->affine && i < groups * INT8_VECTORS; i += INT8_VECTORS)
        offsets[i] = v_fma(steps[i], v_all((float)int8_centre(traits)), -offsets[i]);

    bool to_signed = int8_shape_of(traits).dot == DOT_SIGNED;
    int centre = int8_centre(traits);
    int8_t table[16];
    for (int i = 0; traits->levels && i < 16; i++)
        table[i] = (int8_t)(traits->levels[i] + (to_signed ? 0 : centre));
    uint32_t rebias = (uint8_t)(128 - centre) * 0x01010101U;
    for (int64_t i = 0; (traits->levels || to_signed) && i < count / 4 * INT8_VECTORS; i += INT8_VECTORS)
        codes[i] = traits->levels ? (vfloat)v_lookup_bytes(table, (vint)codes[i])
                                  : (vfloat)(((vuint)codes[i] + rebias) ^ 0x80808080U);
}

static void pack_int8(const struct block_product *product, int64_t column, int64_t count, union scratch *scratch)
{
    int group = type_traits[product->type].group;
    for (int64_t row = 0; row < round_up(product->out.columns, INT8_PANEL); row += LANES) {
        int64_t panel = row / INT8_PANEL, v = row % INT8_PANEL / LANES;
        for (int64_t at = 0; at < count; at += UNPACK_DEPTH)
            pack_int8_lanes(product, row, column + at, MIN(UNPACK_DEPTH, count - at),
                            &scratch->int8[panel].codes[at / 4][v], &scratch->int8[panel].steps[at / group][v],
                            &scratch->int8[panel].offsets[at / group][v]);
    }
}

INLINE void multiply_int8_slab(struct int8_shape shape, const struct block_product *product, int64_t column,
                               int64_t count, const union scratch *scratch)
{
    for (int64_t token = 0; token < product->out.rows; token += INT8_INPUTS) {
        const struct int8_inputs *inputs[INT8_INPUTS];
        for (int t = 0; t < INT8_INPUTS; t++)
            inputs[t] = (const struct int8_inputs *)input_row(product, token + t) + column / 32;
        for (int64_t row = 0, p = 0; row < product->out.columns; row += INT8_PANEL, p++) {
            struct int8_panel panel = {scratch->int8[p].codes[0], scratch->int8[p].steps[0],
                                       scratch->int8[p].offsets[0]};
            vfloat totals[INT8_INPUTS][INT8_VECTORS] = {0};
            tile_int8(shape, panel, count, inputs, totals);
            store_tile(product->out, token, row, INT8_INPUTS, INT8_VECTORS, totals[0], column > 0);
        }
    }
}

/* clang-format off */
#ifdef SIMD_NARROW_DOT
#define LARGE_LEVEL_SHAPES(X)                                      \
    X(32, 256, false, DOT_WIDENED) X(16, 256, false, DOT_WIDENED) \
    X(32, 32, false, DOT_SIGNED) X(32, 256, false, DOT_SIGNED)
#else
#define LARGE_LEVEL_SHAPES(X)
#endif
#define INT8_SHAPES(X, w)                                      \
    X(32, 32, false, w) X(32, 32, true, w) X(16, 32, false, w) \
    X(32, 256, false, w) X(32, 256, true, w) X(16, 256, false, w) X(16, 256, true, w)
/* clang-format on */

static void multiply_int8(const struct block_product *product, union scratch *scratch)
{
#define IF_SHAPE(g, s, a, w)                                                                  \
    if (shape.group == (g) && shape.span == (s) && shape.affine == (a) && shape.dot == (w))   \
        multiply_int8_slab((struct int8_shape){g, s, a, w}, product, column, count, scratch); \
    else

    struct int8_shape shape = int8_shape_of(&type_traits[product->type]);
    for (int64_t column = 0; column < product->columns; column += INT8_DEPTH) {
        int64_t count = MIN(INT8_DEPTH, product->columns - column);
        pack_int8(product, column, count, scratch);
        INT8_SHAPES(IF_SHAPE, INT8_USUAL_DOT) LARGE_LEVEL_SHAPES(IF_SHAPE) assert(!"no kernel has this shape");
    }
}

static void multiply(const struct block_product *product, void *scratch)
{
    if (product->rounded && type_has_int8_inputs(product->type))
        multiply_int8(product, scratch);
    else if (product->rounded && uses_pairs(product->type, product->columns))
        multiply_float(product, true, scratch);
    else
        multiply_float(product, false, scratch);
}

const struct product_kernels ISA_SYMBOL(product_kernels) = {form, rounded_bytes, round_row, multiply,
                                                            sizeof(union scratch)};
