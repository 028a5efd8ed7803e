/* The first half of a layer: grouped-query attention. */
#include "engine/steps.h"

#include <stdlib.h>

/* One of Q, K and V, which is its own matrix or starts at `fused_row` of a fused one. */
static struct product projection(const struct pass *pass, enum role role, int layer, int64_t fused_row,
                                 struct matrix out)
{
    bool fused = model_weight(pass->model, T_QKV, layer);
    struct product product = step_product(pass, fused ? T_QKV : role, layer, out);
    product.first_row = fused ? fused_row : 0;
    return product;
}

static bool position_heads(struct pass *pass, enum role norm, int layer, struct positions positions,
                           struct matrix heads, struct error *err)
{
    if (!step_normalize(pass, norm, layer, heads, heads, err))
        return false;
    struct rotation rotation = {pass->rope_table, pass->model->arch->pairs, positions.first, positions.count};
    if (rotation.pairs != PAIRS_NONE)
        OP(pass, rotate, &rotation, heads);
    return true;
}

/* `rows` lists the rows of the kept positions. */
static bool attend(struct pass *pass, int layer, struct positions kept, const int32_t *rows, struct error *err)
{
    const struct hparams *hp = &pass->model->hp;
    int64_t q_width = (int64_t)hp->heads * hp->head_size, kv_width = (int64_t)hp->kv_heads * hp->head_size;
    struct matrix all;
    if (!step_begin(pass, T_ATTN_NORM, layer, err) ||
        !OP(pass, reserve, &pass->engine->wide, pass->hidden.rows, q_width + 2 * kv_width, &all, err))
        return false;

    struct attention attention = {
        .queries = matrix_rows(matrix_columns(all, 0, q_width), 0, pass->chunks * kept.count),
        .keys = matrix_columns(all, q_width, kv_width),
        .values = matrix_columns(all, q_width + kv_width, kv_width),
        .chunks = pass->chunks,
        .first_query = kept.first,
        .head_size = hp->head_size,
        .window = hp->sliding[layer] ? hp->window : 0,
        .scale = hp->attention_scale,
    };
    struct product products[] = {
        projection(pass, T_Q, layer, 0, attention.queries),
        projection(pass, T_K, layer, q_width, attention.keys),
        projection(pass, T_V, layer, q_width + kv_width, attention.values),
    };
    products[0].inputs = rows;
    if (!OP(pass, multiply, &pass->engine->input, products, COUNT_OF(products), err) ||
        !position_heads(pass, T_Q_NORM, layer, kept, attention.queries, err) ||
        !position_heads(pass, T_K_NORM, layer, pass->live, attention.keys, err) || !OP(pass, attend, &attention, err))
        return false;

    if (kept.count < pass->length)
        OP(pass, compact, rows, attention.queries.rows, pass->hidden);
    pass->hidden.rows = attention.queries.rows;
    pass->live = kept;
    return step_end(pass, attention.queries, T_ATTN_OUT, layer, err);
}

bool pass_attention(struct pass *pass, int layer, struct positions kept, struct error *err)
{
    assert(pass->live.count == pass->length);
    int32_t *rows = alloc_zeroed((size_t)(pass->chunks * kept.count), sizeof *rows);
    for (int64_t i = 0; i < pass->chunks * kept.count; i++)
        rows[i] = (int32_t)(i / kept.count * pass->length + kept.first + i % kept.count);
    bool ok = attend(pass, layer, kept, rows, err);
    free(rows);
    return ok;
}
