/* Multi-head latent attention, as a mixer. It takes a few heads at a time, so that memory holds only theirs. */
#include "engine/steps.h"

#include "formats/model/derive.h"

#define BATCH_HEADS 8

struct latent_step {
    struct pass *pass;
    const struct mixing *mixing;
    struct matrix latent;        /* normed, with the rotary key beside it */
    struct operand *query_input; /* the layer's input, or its low-rank form */
    struct arena views;
    int first, heads; /* the batch */
};

int64_t latent_values_per_token(const struct hparams *hp)
{
    const struct latent *latent = &hp->latent;
    int64_t batch =
        BATCH_HEADS * (hp->head_size + MAX(hp->head_size + hp->value_size, 2 * latent->rank + latent->rotary));
    return 2 * (latent->rank + latent->query_rank) + MAX(batch, (latent->index_heads + 1) * (latent->index_size + 1));
}

/* Counting multiply-adds for each head. */
static bool absorbing_is_cheaper(const struct pass *pass, struct positions kept)
{
    const struct hparams *hp = &pass->model->hp;
    const struct latent *latent = &hp->latent;
    int64_t pairs = kept.count * (2 * kept.first + kept.count + 1) / 2,
            matrices = (int64_t)latent->rank * (latent->plain + hp->value_size);
    return kept.count * matrices + pairs * (2 * latent->rank + latent->rotary) <
           pass->length * matrices + pairs * (hp->head_size + hp->value_size);
}

/* A head's product from the latent to its values, or to the plain part of its keys. */
static struct product from_latent(struct latent_step *step, int head, bool to_values, struct matrix out)
{
    const struct model *model = step->pass->model;
    int layer = step->mixing->layer, plain = model->hp.latent.plain, size = model->hp.value_size;
    if (model->hp.latent.unsplit) {
        struct product product = step_product(step->pass, T_KV_B, layer, out);
        product.first_row = head * (plain + size) + (to_values ? plain : 0);
        return product;
    }
    const struct tensor *tensor = model_weight(model, to_values ? T_V_B : T_K_B, layer);
    if (to_values)
        return (struct product){&tensor->views[head], .out = out, .tensor = tensor, .view = head};
    struct view turned = view_transpose(&step->views, tensor->views[head]);
    return (struct product){arena_copy(&step->views, &turned, sizeof turned), .out = out};
}

/* And from the plain part of its queries to the latent. */
static struct product to_latent(struct latent_step *step, int head, struct matrix out)
{
    const struct tensor *keys = model_weight(step->pass->model, T_K_B, step->mixing->layer);
    if (keys)
        return (struct product){&keys->views[head], .out = out, .tensor = keys, .view = head};
    struct product product = from_latent(step, head, false, out);
    struct view turned = view_transpose(&step->views, view_slice(&step->views, *product.weights, product.first_row,
                                                                 step->pass->model->hp.latent.plain));
    return (struct product){arena_copy(&step->views, &turned, sizeof turned), .out = out};
}

static struct matrix head_of(struct matrix heads, int64_t size, int head)
{
    return matrix_columns(heads, head * size, size);
}

static struct attention attention_of(const struct latent_step *step, int head_size)
{
    const struct pass *pass = step->pass;
    const struct hparams *hp = &pass->model->hp;
    return (struct attention){
        .chunks = pass->chunks,
        .first_query = step->mixing->kept.first,
        .head_size = head_size,
        .scale = hp->attention_scale,
        .mask = hp->latent.index_top && hp->latent.index_top < pass->length ? &pass->chosen_keys : NULL,
    };
}

static bool attend_expanded(struct latent_step *step, struct matrix queries, struct matrix room, struct matrix out,
                            struct error *err)
{
    struct pass *pass = step->pass;
    const struct hparams *hp = &pass->model->hp;
    const struct latent *latent = &hp->latent;
    struct attention attention = attention_of(step, hp->head_size);
    attention.queries = queries;
    attention.keys = matrix_columns(room, 0, queries.columns);
    attention.values = matrix_columns(room, queries.columns, out.columns);
    attention.out = out;

    struct product products[2 * BATCH_HEADS];
    for (int head = 0; head < step->heads; head++) {
        struct matrix keys = head_of(attention.keys, hp->head_size, head);
        products[2 * head] = from_latent(step, step->first + head, false, matrix_columns(keys, 0, latent->plain));
        products[2 * head + 1] =
            from_latent(step, step->first + head, true, head_of(attention.values, hp->value_size, head));
        OP(pass, copy, matrix_columns(step->latent, latent->rank, latent->rotary),
           matrix_columns(keys, latent->plain, latent->rotary));
    }
    if (step->first == 0)
        operand_set(&pass->engine->part, matrix_columns(step->latent, 0, latent->rank), pass->arithmetic);
    return step_multiply(pass, &pass->engine->part, products, 2 * step->heads, err) &&
           OP(pass, attend, &attention, err);
}

static bool multiply_head(struct pass *pass, struct matrix input, struct product product, struct error *err)
{
    operand_set(&pass->engine->part, input, pass->arithmetic);
    return step_multiply(pass, &pass->engine->part, &product, 1, err);
}

static bool attend_absorbed(struct latent_step *step, struct matrix queries, struct matrix room, struct matrix out,
                            struct error *err)
{
    struct pass *pass = step->pass;
    const struct hparams *hp = &pass->model->hp;
    const struct latent *latent = &hp->latent;
    struct attention attention = attention_of(step, latent->rank + latent->rotary);
    room.rows = queries.rows;
    attention.queries = matrix_columns(room, 0, (int64_t)step->heads * attention.head_size);
    attention.keys = step->latent;
    attention.values = matrix_columns(step->latent, 0, latent->rank);
    attention.out = matrix_columns(room, attention.queries.columns, (int64_t)step->heads * latent->rank);

    bool ok = true;
    for (int head = 0; ok && head < step->heads; head++) {
        struct matrix query = head_of(queries, hp->head_size, head),
                      absorbed = head_of(attention.queries, attention.head_size, head);
        OP(pass, copy, matrix_columns(query, latent->plain, latent->rotary),
           matrix_columns(absorbed, latent->rank, latent->rotary));
        ok = multiply_head(pass, matrix_columns(query, 0, latent->plain),
                           to_latent(step, step->first + head, matrix_columns(absorbed, 0, latent->rank)), err);
    }
    ok = ok && OP(pass, attend, &attention, err);
    for (int head = 0; ok && head < step->heads; head++)
        ok = multiply_head(pass, head_of(attention.out, latent->rank, head),
                           from_latent(step, step->first + head, true, head_of(out, hp->value_size, head)), err);
    return ok;
}

static bool attend_batch(struct latent_step *step, bool absorbed, struct error *err)
{
    struct pass *pass = step->pass;
    const struct hparams *hp = &pass->model->hp;
    const struct mixing *mixing = step->mixing;
    int64_t width = (int64_t)step->heads * hp->head_size;
    int64_t more =
        (int64_t)step->heads * (absorbed ? 2 * hp->latent.rank + hp->latent.rotary : hp->head_size + hp->value_size);
    struct matrix all;
    if (!OP(pass, reserve, &pass->engine->heads, pass->hidden.rows, width + more, &all, err))
        return false;

    struct matrix queries = matrix_rows(matrix_columns(all, 0, width), 0, mixing->row_count);
    struct product product = step_product(pass, hp->latent.query_rank ? T_Q_B : T_Q, mixing->layer, queries);
    product.first_row = (int64_t)step->first * hp->head_size;
    product.inputs = mixing->rows;
    if (!step_multiply(pass, step->query_input, &product, 1, err))
        return false;
    step_rotate(pass, mixing->layer,
                (struct rotation){.pairs = PAIRS_ADJACENT, .head_size = hp->head_size, .offset = hp->latent.plain},
                mixing->kept, queries);
    struct matrix out =
        matrix_columns(mixing->out, (int64_t)step->first * hp->value_size, (int64_t)step->heads * hp->value_size);
    return (absorbed ? attend_absorbed : attend_expanded)(step, queries, matrix_columns(all, width, more), out, err);
}

/* The indexer's scales are left out, since they change no order. */
static bool choose_keys(struct latent_step *step, struct error *err)
{
    struct pass *pass = step->pass;
    const struct hparams *hp = &pass->model->hp;
    int layer = step->mixing->layer, heads = hp->latent.index_heads, size = hp->latent.index_size;
    struct matrix all;
    if (!OP(pass, reserve, &pass->engine->heads, pass->hidden.rows, (int64_t)(heads + 1) * size + heads, &all, err))
        return false;
    struct key_choice choice = {matrix_columns(all, 0, (int64_t)heads * size), head_of(all, size, heads),
                                matrix_columns(all, (int64_t)(heads + 1) * size, heads), pass->chunks,
                                hp->latent.index_top};
    struct product queries = step_product(pass, T_INDEX_Q, layer, choice.queries);
    struct product others[] = {step_product(pass, T_INDEX_K, layer, choice.keys),
                               step_product(pass, T_INDEX_WEIGHTS, layer, choice.weights)};
    if (!step_multiply(pass, step->query_input, &queries, 1, err) ||
        !step_multiply(pass, &pass->engine->input, others, 2, err) ||
        !step_normalize(pass, T_INDEX_K_NORM, layer, choice.keys, choice.keys, err))
        return false;
    struct rotation rotation = {.pairs = hp->traits & HALVED_INDEX_PAIRS ? PAIRS_HALVES : PAIRS_ADJACENT,
                                .head_size = size};
    step_rotate(pass, layer, rotation, pass->live, matrix_columns(all, 0, (int64_t)(heads + 1) * size));
    return OP(pass, choose_keys, &choice, &pass->chosen_keys, err);
}

static bool compress(struct latent_step *step, struct error *err)
{
    struct pass *pass = step->pass;
    const struct latent *latent = &pass->model->hp.latent;
    int layer = step->mixing->layer, width = latent->rank + latent->rotary;
    struct matrix all;
    if (!OP(pass, reserve, &pass->engine->wide, pass->hidden.rows, width + latent->query_rank, &all, err))
        return false;
    step->latent = matrix_columns(all, 0, width);
    struct matrix normed = matrix_columns(all, 0, latent->rank),
                  queries = matrix_columns(all, width, latent->query_rank);
    struct product products[] = {step_product(pass, T_KV_A, layer, step->latent),
                                 latent->query_rank ? step_product(pass, T_Q_A, layer, queries) : (struct product){0}};
    if (!step_multiply(pass, &pass->engine->input, products, latent->query_rank ? 2 : 1, err) ||
        !step_normalize(pass, T_KV_A_NORM, layer, normed, normed, err) ||
        !step_normalize(pass, T_Q_A_NORM, layer, queries, queries, err))
        return false;
    step_rotate(pass, layer, (struct rotation){.pairs = PAIRS_ADJACENT, .head_size = width, .offset = latent->rank},
                pass->live, step->latent);
    operand_set(&pass->engine->inner, queries, pass->arithmetic);
    step->query_input = latent->query_rank ? &pass->engine->inner : &pass->engine->input;
    return true;
}

bool mix_by_latent(struct pass *pass, struct mixing *mixing, struct error *err)
{
    const struct hparams *hp = &pass->model->hp;
    struct latent_step step = {pass, mixing};
    bool indexed = hp->latent.index_top && hp->latent.index_top < pass->length;
    bool absorbed = pass->observer                        ? !hp->latent.unsplit
                    : pass->latent_form == LATENT_CHEAPER ? absorbing_is_cheaper(pass, mixing->kept)
                                                          : pass->latent_form == LATENT_ABSORBED;
    if (indexed && layer_is(hp, 0, LAYER_SHARES_INDEX))
        return fail(err, "%s: the first layer has no indexer to share", pass->model->path);
    bool ok = compress(&step, err) &&
              (!indexed || layer_is(hp, mixing->layer, LAYER_SHARES_INDEX) || choose_keys(&step, err)) &&
              OP(pass, reserve, &pass->engine->mixed, mixing->row_count, (int64_t)hp->heads * hp->value_size,
                 &mixing->out, err);
    for (; ok && step.first < hp->heads; step.first += BATCH_HEADS) {
        step.heads = MIN(BATCH_HEADS, hp->heads - step.first);
        ok = attend_batch(&step, absorbed, err);
    }
    arena_free(&step.views);
    return ok;
}
