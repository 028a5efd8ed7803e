/* The first half of a layer, and its usual mixer: grouped-query attention. */
#include "engine/steps.h"

#include <stdlib.h>

/* Some rows of Q, K or V, which is its own matrix or starts at `fused_row` of a fused one. */
static struct product projection(const struct pass *pass, enum role role, int layer, int64_t fused_row, int64_t row,
                                 struct matrix out)
{
    bool fused = model_weight(pass->model, T_QKV, layer);
    struct product product = step_product(pass, fused ? T_QKV : role, layer, out);
    product.first_bias = product.first_row = row + (fused ? fused_row : 0);
    return product;
}

/* With `gates`, Q holds each head's query and then its gate. */
static bool project(struct pass *pass, const struct mixing *mixing, const struct attention *attention,
                    struct matrix gates, struct error *err)
{
    int64_t width = attention->queries.columns, size = gates.columns ? attention->head_size : width;
    int count = 0, pieces = gates.columns ? 2 * pass->model->hp.heads : 1;
    struct product *products = alloc_zeroed((size_t)pieces + 2, sizeof *products);
    for (; count < pieces; count++) {
        struct matrix out = matrix_columns(count % 2 ? gates : attention->queries, count / 2 * size, size);
        products[count] = projection(pass, T_Q, mixing->layer, 0, count * size, out);
        products[count].inputs = mixing->rows;
    }
    products[count++] = projection(pass, T_K, mixing->layer, width, 0, attention->keys);
    products[count++] = projection(pass, T_V, mixing->layer, width + attention->keys.columns, 0, attention->values);
    bool ok = step_multiply(pass, &pass->engine->input, products, count, err);
    free(products);
    return ok;
}

static void limit(struct pass *pass, struct matrix heads)
{
    if (pass->model->hp.qkv_limit != 0)
        OP(pass, limit, pass->model->hp.qkv_limit, false, heads);
}

static bool position_heads(struct pass *pass, enum role norm, int layer, struct positions positions,
                           struct matrix heads, struct error *err)
{
    if (!step_normalize(pass, norm, layer, heads, heads, err))
        return false;
    limit(pass, heads);
    step_rotate(pass, layer,
                (struct rotation){.pairs = pass->model->arch->pairs, .head_size = pass->model->hp.head_size}, positions,
                heads);
    return true;
}

static bool mix_by_attention(struct pass *pass, struct mixing *mixing, struct error *err)
{
    const struct hparams *hp = &pass->model->hp;
    int layer = mixing->layer;
    int64_t q_width = (int64_t)hp->heads * hp->head_size, kv_width = (int64_t)hp->kv_heads * hp->head_size;
    int64_t gate_width = hp->traits & GATED_QUERIES ? q_width : 0;
    struct matrix all;
    if (!OP(pass, reserve, &pass->engine->wide, pass->hidden.rows, q_width + 2 * kv_width + gate_width, &all, err))
        return false;

    struct matrix gates = matrix_rows(matrix_columns(all, q_width + 2 * kv_width, gate_width), 0, mixing->row_count);
    mixing->out = matrix_rows(matrix_columns(all, 0, q_width), 0, mixing->row_count);
    struct attention attention = {
        .queries = mixing->out,
        .keys = matrix_columns(all, q_width, kv_width),
        .values = matrix_columns(all, q_width + kv_width, kv_width),
        .chunks = pass->chunks,
        .first_query = mixing->kept.first,
        .head_size = hp->head_size,
        .window = layer_is(hp, layer, LAYER_SLIDING) ? hp->window : 0,
        .scale = hp->attention_scale,
        .out = mixing->out,
        .cap = hp->attention_cap,
        .alibi = hp->alibi,
        .sinks = model_weight(pass->model, T_SINKS, layer),
    };
    if (!project(pass, mixing, &attention, gates, err) ||
        !position_heads(pass, T_Q_NORM, layer, mixing->kept, attention.queries, err) ||
        !position_heads(pass, T_K_NORM, layer, pass->live, attention.keys, err))
        return false;
    limit(pass, attention.values);
    if (!(pass->extend.group ? step_attend_extended(pass, &attention, err) : OP(pass, attend, &attention, err)))
        return false;
    if (gate_width) {
        OP(pass, activate, ACTIVATION_SIGMOID, gates, mixing->out);
        mixing->out = gates;
    }
    return true;
}

bool pass_attention(struct pass *pass, int layer, struct positions kept, struct error *err)
{
    assert(pass->live.count == pass->length);
    const struct hparams *hp = &pass->model->hp;
    bool linear = layer_is(hp, layer, LAYER_LINEAR);
    int32_t *rows = alloc_zeroed((size_t)(pass->chunks * kept.count), sizeof *rows);
    struct mixing mixing = {layer, kept, rows, pass->chunks * kept.count};
    for (int64_t i = 0; i < mixing.row_count; i++)
        rows[i] = (int32_t)(i / kept.count * pass->length + kept.first + i % kept.count);

    bool ok = step_begin(pass, T_ATTN_NORM, layer, err) && (linear            ? mix_by_delta_rule
                                                            : hp->latent.rank ? mix_by_latent
                                                                              : mix_by_attention)(pass, &mixing, err);
    if (kept.count < pass->length)
        OP(pass, compact, rows, mixing.row_count, pass->hidden);
    free(rows);
    pass->hidden.rows = mixing.row_count;
    pass->live = kept;
    return ok && step_end(pass, mixing.out, linear ? T_DELTA_OUT : T_ATTN_OUT, T_POST_ATTN_NORM, layer, err);
}
