#include "engine/steps.h"

#include <math.h>
#include <stdlib.h>

#define INDEX_NORM_EPSILON 1e-6F
#define ROPE_BATCH 256

struct engine engine_open(struct backend *backend)
{
    return (struct engine){.backend = backend};
}

void operand_release(struct backend *backend, struct operand *operand)
{
    for (int i = 0; i < MAX_OPERAND_FORMS; i++)
        backend->ops->release(backend, &operand->forms[i].rounded);
}

void engine_release(struct engine *engine)
{
    struct backend *backend = engine->backend;
    operand_release(backend, &engine->input);
    operand_release(backend, &engine->inner);
    operand_release(backend, &engine->part);
    backend->ops->release(backend, &engine->normed);
    backend->ops->release(backend, &engine->wide);
    backend->ops->release(backend, &engine->mixed);
    backend->ops->release(backend, &engine->heads);
    backend->ops->release(backend, &engine->update);
    backend->ops->release(backend, &engine->expert_sum);
}

void engine_close(struct engine *engine)
{
    if (!engine->backend)
        return;
    engine_release(engine);
    engine->backend->ops->close(engine->backend);
    *engine = (struct engine){0};
}

/* Counting a rounded copy of each operand at up to four bytes a value. */
int64_t engine_bytes_per_token(const struct model *model)
{
    const struct hparams *hp = &model->hp;
    int64_t streams = 3 + model->has_expert_folder;
    int64_t queries = (int64_t)hp->heads * hp->head_size, keys = (int64_t)hp->kv_heads * hp->head_size;
    int64_t mixed = (int64_t)hp->heads * hp->value_size, linear = role_shape(T_DELTA_QKV, true, hp).dims[0];
    int64_t ff = !hp->experts || layer_is(hp, 0, LAYER_DENSE) ? hp->ff : 0;
    ff = MAX(ff, MAX(hp->expert_ff, hp->shared_ff));
    int64_t wide =
        hp->latent.rank ? latent_values_per_token(hp) : (hp->traits & GATED_QUERIES ? 2 : 1) * queries + 2 * keys;
    int64_t apart = hp->latent.rank ? mixed : 2 * linear;
    return 4 * (streams * hp->embd + MAX(MAX(wide, 2 * linear), 2 * ff) + MAX(mixed, ff) + apart);
}

int64_t pass_bytes_per_token(const struct hparams *hp)
{
    return 6 * (int64_t)hp->embd;
}

bool step_make_rope_table(struct pass *pass, const struct rope *rope, int which, const int64_t *positions,
                          int64_t length, struct error *err)
{
    if (!rope->dims)
        return true;
    if (!OP(pass, reserve, &pass->rope_memory[which], pass->length, rope->dims, &pass->rope_tables[which], err))
        return false;
    int pairs = rope->dims / 2;
    double frequencies[MAX_HEAD_SIZE / 2];
    for (int i = 0; i < pairs; i++)
        frequencies[i] = rope_base_frequency(rope, i) / rope_divisor(rope, i, (int)length);
    float *rows = alloc_zeroed((size_t)ROPE_BATCH * (size_t)rope->dims, sizeof *rows);
    for (int64_t first = 0; first < pass->length; first += ROPE_BATCH) {
        int64_t count = MIN(ROPE_BATCH, pass->length - first);
        for (int64_t t = 0; t < count; t++) {
            double position = (double)(positions ? positions[first + t] : first + t);
            for (int i = 0; i < pairs; i++) {
                rows[t * rope->dims + i] = (float)(rope->amplitude * cos(position * frequencies[i]));
                rows[t * rope->dims + pairs + i] = (float)(rope->amplitude * sin(position * frequencies[i]));
            }
        }
        OP(pass, upload, rows, matrix_rows(pass->rope_tables[which], first, count));
    }
    free(rows);
    return true;
}

bool pass_open(struct pass *pass, struct engine *engine, const struct model *model, enum arithmetic arithmetic,
               int64_t length, struct error *err)
{
    *pass = (struct pass){.engine = engine, .model = model, .arithmetic = arithmetic, .length = length};
    if (model_weight(model, T_POSITIONS, NO_LAYER) && length > model->hp.context)
        return fail(err, "%s: has learned only %d positions; use a context of at most that", model->path,
                    model->hp.context);
    return step_make_rope_table(pass, &model->hp.rope, 0, NULL, length, err) &&
           step_make_rope_table(pass, &model->hp.local_rope, 1, NULL, length, err);
}

void pass_close(struct pass *pass)
{
    if (!pass->engine)
        return;
    operand_release(backend_of(pass), &pass->head_input);
    OP(pass, release, &pass->hidden_memory);
    OP(pass, release, &pass->rope_memory[0]);
    OP(pass, release, &pass->rope_memory[1]);
    OP(pass, release, &pass->chosen_keys.bits);
    *pass = (struct pass){0};
}

bool step_normalize(struct pass *pass, enum role role, int layer, struct matrix in, struct matrix out,
                    struct error *err)
{
    const struct model *model = pass->model;
    struct norm norm = {model_weight(model, role, layer), model_bias(model, role, layer),
                        model->arch->keys & KEYS_LAYER_NORM || role == T_INDEX_K_NORM, model->hp.norm_epsilon};
    if (role == T_Q_A_NORM || role == T_KV_A_NORM || role == T_INDEX_K_NORM)
        norm.epsilon = role == T_INDEX_K_NORM ? INDEX_NORM_EPSILON : model->hp.latent.epsilon;
    return !norm.gain || OP(pass, normalize, &norm, in, out, err);
}

bool step_begin(struct pass *pass, enum role norm, int layer, struct error *err)
{
    struct matrix normed;
    if (!OP(pass, reserve, &pass->engine->normed, pass->hidden.rows, pass->hidden.columns, &normed, err))
        return false;
    operand_set(&pass->engine->input, normed, pass->arithmetic);
    return step_normalize(pass, norm, layer, pass->hidden, normed, err);
}

struct product step_product(const struct pass *pass, enum role role, int layer, struct matrix out)
{
    const struct tensor *tensor = model_weight(pass->model, role, layer);
    return (struct product){tensor->views, model_bias(pass->model, role, layer), .out = out, .tensor = tensor};
}

bool step_multiply(struct pass *pass, struct operand *input, struct product *products, int count, struct error *err)
{
    return pass->observer ? pass->observer->multiply(pass->observer, pass, input, products, count, err)
                          : OP(pass, multiply, input, products, count, err);
}

bool step_project(struct pass *pass, struct matrix inner, enum role role, int layer, struct matrix *update,
                  struct error *err)
{
    if (!OP(pass, reserve, &pass->engine->update, pass->hidden.rows, pass->hidden.columns, update, err))
        return false;
    struct product product = step_product(pass, role, layer, *update);
    operand_set(&pass->engine->inner, inner, pass->arithmetic);
    return step_multiply(pass, &pass->engine->inner, &product, 1, err);
}

bool step_end(struct pass *pass, struct matrix inner, enum role role, enum role norm, int layer, struct error *err)
{
    struct matrix update;
    if (!step_project(pass, inner, role, layer, &update, err) ||
        (model_weight(pass->model, T_POST_FFN_NORM, layer) && !step_normalize(pass, norm, layer, update, update, err)))
        return false;
    OP(pass, add, update, pass->model->hp.residual_scale, pass->hidden);
    return true;
}

void step_rotate(struct pass *pass, int layer, struct rotation rotation, struct positions positions,
                 struct matrix heads)
{
    const struct hparams *hp = &pass->model->hp;
    rotation.table = pass->rope_tables[hp->local_rope.dims && layer_is(hp, layer, LAYER_SLIDING)];
    rotation.first_position = positions.first;
    rotation.positions = positions.count;
    if (rotation.pairs != PAIRS_NONE)
        OP(pass, rotate, &rotation, heads);
}

static bool add_positions(struct pass *pass, const struct tensor *table, struct error *err)
{
    int32_t *positions = alloc_zeroed((size_t)pass->length, sizeof *positions);
    for (int32_t i = 0; i < pass->length; i++)
        positions[i] = i;
    struct matrix rows;
    bool ok = OP(pass, reserve, &pass->engine->update, pass->length, pass->hidden.columns, &rows, err) &&
              OP(pass, look_up, table->views, positions, 1, rows, err);
    for (int64_t chunk = 0; ok && chunk < pass->chunks; chunk++)
        OP(pass, add, rows, 1, matrix_rows(pass->hidden, chunk * pass->length, pass->length));
    free(positions);
    return ok;
}

bool pass_embed(struct pass *pass, const int32_t *tokens, int64_t chunks, struct error *err)
{
    const struct model *model = pass->model;
    const struct tensor *positions = model_weight(model, T_POSITIONS, NO_LAYER);
    pass->chunks = chunks;
    pass->live = (struct positions){0, pass->length};
    return OP(pass, reserve, &pass->hidden_memory, chunks * pass->length, model->hp.embd, &pass->hidden, err) &&
           OP(pass, look_up, model_weight(model, T_EMBEDDING, NO_LAYER)->views, tokens, model->hp.embedding_scale,
              pass->hidden, err) &&
           (!positions || add_positions(pass, positions, err));
}

bool pass_finish(struct pass *pass, struct error *err)
{
    operand_set(&pass->head_input, pass->hidden, pass->arithmetic);
    return step_normalize(pass, T_OUTPUT_NORM, NO_LAYER, pass->hidden, pass->hidden, err);
}

bool pass_restore(struct pass *pass, const struct view *states, int64_t first, int64_t count, struct error *err)
{
    int32_t *rows = alloc_zeroed((size_t)count, sizeof *rows);
    for (int64_t i = 0; i < count; i++)
        rows[i] = (int32_t)(first + i);
    bool ok = OP(pass, reserve, &pass->hidden_memory, count, states->columns, &pass->hidden, err) &&
              OP(pass, look_up, states, rows, 1, pass->hidden, err);
    operand_set(&pass->head_input, pass->hidden, pass->arithmetic);
    free(rows);
    return ok;
}

bool pass_logits(struct pass *pass, int64_t first_token, struct matrix out, struct error *err)
{
    const struct tensor *head = model_head(pass->model);
    struct product product = {head->views, .first_row = first_token, .out = out, .tensor = head};
    if (!step_multiply(pass, &pass->head_input, &product, 1, err))
        return false;
    if (pass->model->hp.logit_cap != 0)
        OP(pass, limit, pass->model->hp.logit_cap, true, out);
    return true;
}
