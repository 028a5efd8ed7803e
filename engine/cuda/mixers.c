/* The operations that mix positions. Attention and the indexer take a block of queries at a time: cuBLAS scores it
 * against all the keys that it can see, for every head and for several chunks in one batch. */
#include "engine/cuda/gpu.h"

#define MOST_QUERIES 256

/* The first slots hold the packed heads, by their kind. */
enum { SLOT_SINKS = HEADS_OF_QUERIES + 1, SLOT_SCORES, SLOT_WEIGHTS, SLOT_SUMS, SLOT_RESULTS };

struct walk {
    struct device *gpu;
    const struct attention *attention;
    const struct key_choice *choice; /* if set, keys are chosen and there are no values */
    const float *sinks;
    int shared, heads, length, per_chunk;
    int64_t first_chunk, chunks; /* in hand */
    uint16_t *keys, *values;
};

static int64_t items_of(const struct walk *walk, struct head_order order)
{
    return walk->chunks * order.shared * order.count * order.group;
}

static struct matrix chunks_of(const struct walk *walk, struct matrix matrix)
{
    int64_t rows = matrix.rows / walk->attention->chunks;
    return matrix_rows(matrix, walk->first_chunk * rows, walk->chunks * rows);
}

static int64_t packed_row_bytes(enum head_kind kind, struct matrix heads)
{
    return 2 * heads.columns * (kind == HEADS_OF_VALUES ? 1 : SPLIT_PARTS);
}

static uint16_t *pack(const struct walk *walk, enum head_kind kind, struct matrix from, struct head_order order,
                      float scale)
{
    uint16_t *halves = gpu_scratch(walk->gpu, kind, walk->chunks * order.count * packed_row_bytes(kind, from));
    LAUNCH(walk->gpu, pack_heads, items_of(walk, order), kind, order, chunks_of(walk, from), halves, scale);
    return halves;
}

static struct scored_keys score_block(const struct walk *walk, int first, int count)
{
    const struct attention *attention = walk->attention;
    const struct key_mask *mask = attention->mask;
    struct head_order order = {walk->shared, walk->heads / walk->shared, first, count, walk->per_chunk};
    int position = (int)attention->first_query + first, size = SPLIT_PARTS * attention->head_size;
    int first_key = attention->window ? MAX(position - attention->window + 1, 0) : 0;
    int64_t keys = position + count - first_key, stride = round_up(keys, 8), rows = (int64_t)count * order.group;
    int64_t items = items_of(walk, order);

    uint16_t *queries = pack(walk, HEADS_OF_QUERIES, attention->queries, order, attention->scale);
    float *scores = gpu_scratch(walk->gpu, SLOT_SCORES, 4 * items * stride);
    gpu_gemm(walk->gpu,
             (struct gemm){keys, rows, size, walk->chunks * walk->shared,
                           .a = {walk->keys + (int64_t)first_key * size, size, (int64_t)walk->length * size, true},
                           .b = {queries, size, rows * size}, .c = {scores, stride, rows * stride}, .alpha = 1});
    return (struct scored_keys){
        order,
        {scores, items, keys, stride},
        (int)attention->first_query,
        first_key,
        mask ? (uint32_t *)mask->bits.data + walk->first_chunk * walk->length * mask->words : NULL,
        mask ? mask->words : 0,
        walk->length,
    };
}

static void add_values(const struct walk *walk, struct scored_keys keys)
{
    struct device *gpu = walk->gpu;
    const struct attention *attention = walk->attention;
    struct matrix scores = keys.scores;
    int64_t size = attention->values.columns / walk->shared, rows = (int64_t)keys.order.count * keys.order.group;
    uint16_t *weights = gpu_scratch(gpu, SLOT_WEIGHTS, 2 * scores.rows * scores.stride);
    float *sums = gpu_scratch(gpu, SLOT_SUMS, 4 * scores.rows);
    float *results = gpu_scratch(gpu, SLOT_RESULTS, 4 * scores.rows * size);
    LAUNCH(gpu, softmax, scores.rows, keys, weights, sums, walk->sinks, attention->window, attention->cap,
           attention->alibi);
    gpu_gemm(gpu, (struct gemm){size, rows, scores.columns, walk->chunks * walk->shared,
                                .a = {walk->values + keys.first_key * size, size, walk->length * size},
                                .b = {weights, scores.stride, rows * scores.stride}, .c = {results, size, rows * size},
                                .alpha = 1});
    LAUNCH(gpu, unpack_heads, scores.rows, keys.order, results, sums, chunks_of(walk, attention->out));
}

static bool walk_blocks(struct walk walk, struct error *err)
{
    const struct attention *attention = walk.attention;
    walk.shared = (int)(attention->keys.columns / attention->head_size);
    walk.heads = (int)(attention->queries.columns / attention->head_size);
    walk.length = (int)(attention->keys.rows / attention->chunks);
    walk.per_chunk = (int)(attention->queries.rows / attention->chunks);

    int64_t limit = gpu_scratch_limit(walk.gpu);
    int64_t per_query = 6 * (int64_t)walk.heads * walk.length + packed_row_bytes(HEADS_OF_QUERIES, attention->queries) +
                        4 * attention->out.columns;
    int queries = (int)gpu_fitting(limit, per_query, MIN(walk.per_chunk, MOST_QUERIES));
    int64_t per_chunk = queries * per_query + walk.length * (packed_row_bytes(HEADS_OF_KEYS, attention->keys) +
                                                             packed_row_bytes(HEADS_OF_VALUES, attention->values));
    struct head_order all = {walk.shared, 1, 0, walk.length, walk.length};
    for (; walk.first_chunk < attention->chunks; walk.first_chunk += walk.chunks) {
        walk.chunks = gpu_fitting(limit, per_chunk, attention->chunks - walk.first_chunk);
        walk.keys = pack(&walk, HEADS_OF_KEYS, attention->keys, all, 1);
        walk.values = walk.choice ? NULL : pack(&walk, HEADS_OF_VALUES, attention->values, all, 1);
        if (!gpu_ok(walk.gpu, err))
            return false;
        for (int end = walk.per_chunk; end > 0; end -= queries) { /* the largest first, so scratch space grows once */
            struct scored_keys keys = score_block(&walk, MAX(end - queries, 0), MIN(end, queries));
            if (walk.choice)
                LAUNCH(walk.gpu, choose, walk.chunks * keys.order.count, keys, chunks_of(&walk, walk.choice->weights),
                       walk.choice->top);
            else
                add_values(&walk, keys);
        }
    }
    return gpu_ok(walk.gpu, err);
}

bool gpu_attend(struct backend *backend, const struct attention *attention, struct error *err)
{
    struct walk walk = {gpu_of(backend), attention};
    return gpu_load_vector(walk.gpu, SLOT_SINKS, attention->sinks, &walk.sinks, err) && walk_blocks(walk, err);
}

bool gpu_choose_keys(struct backend *backend, const struct key_choice *choice, struct key_mask *mask, struct error *err)
{
    struct attention scoring = {
        choice->queries, choice->keys, .chunks = choice->chunks, .head_size = (int)choice->keys.columns,
        .scale = 1,      .mask = mask};
    mask->words = divide_up(choice->keys.rows / choice->chunks, 32);
    gpu_reserve(gpu_of(backend), &mask->bits, 4 * mask->words * choice->keys.rows);
    return walk_blocks((struct walk){gpu_of(backend), &scoring, choice}, err);
}

bool gpu_delta(struct backend *backend, const struct delta_rule *rule, struct error *err)
{
    struct device *gpu = gpu_of(backend);
    struct delta_net net = rule->net;
    int64_t length = rule->inputs.rows / rule->chunks;
    const float *taps, *decay, *bias;
    if (!gpu_load_vector(gpu, 0, rule->convolution, &taps, err) || !gpu_load_vector(gpu, 1, rule->decay, &decay, err) ||
        !gpu_load_vector(gpu, 2, rule->bias, &bias, err))
        return false;
    LAUNCH(gpu, convolve, rule->inputs.rows * (rule->inputs.columns / net.size), rule->inputs, rule->mixed, taps, net,
           length);
    LAUNCH(gpu, scan, rule->chunks * net.value_heads * divide_up(net.size, WARP), rule->mixed, rule->rates, rule->out,
           decay, bias, net, rule->tiled, length);
    return gpu_ok(gpu, err);
}
