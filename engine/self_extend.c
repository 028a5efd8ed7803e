/* Self-extend: a text longer than the model's context, with the positions of its earlier blocks drawn together. */
#include "engine/steps.h"

#include <stdlib.h>

bool pass_self_extend(struct pass *pass, struct self_extend extend, struct error *err)
{
    const struct hparams *hp = &pass->model->hp;
    if (extend.group < 2)
        return true;
    if (!hp->rope.dims || hp->latent.rank || hp->window)
        return fail(err, "%s: self-extend needs rotary attention without a latent or a sliding window",
                    pass->model->path);

    int64_t *fresh = alloc_zeroed(2 * (size_t)pass->length, sizeof *fresh), *moves = fresh + pass->length, reach = 0;
    for (int64_t t = 0; t < pass->length; t++) {
        int64_t inside = t % extend.width;
        fresh[t] = (t - inside) / extend.group + inside;
        moves[t] = t / extend.group - fresh[t];
        reach = MAX(reach, fresh[t] + 1);
    }
    struct rope turn = hp->rope;
    turn.amplitude = 1;
    pass->extend = extend;
    bool ok = step_make_rope_table(pass, &hp->rope, 0, fresh, reach, err) &&
              step_make_rope_table(pass, &turn, 1, moves, reach, err);
    free(fresh);
    return ok;
}

/* The queries of one chunk, at the positions from `first` up to `end`. */
static bool attend_block(struct pass *pass, struct attention attention, int64_t chunk, int64_t first, int64_t end,
                         struct error *err)
{
    int64_t per_chunk = attention.queries.rows / attention.chunks;
    first = MAX(first, attention.first_query);
    end = MIN(end, attention.first_query + per_chunk);
    if (first >= end)
        return true;
    int64_t row = chunk * per_chunk + first - attention.first_query;
    attention.queries = matrix_rows(attention.queries, row, end - first);
    attention.out = matrix_rows(attention.out, row, end - first);
    attention.keys = matrix_rows(attention.keys, chunk * pass->length, end);
    attention.values = matrix_rows(attention.values, chunk * pass->length, end);
    attention.chunks = 1;
    attention.first_query = first;
    return OP(pass, attend, &attention, err);
}

bool step_attend_extended(struct pass *pass, const struct attention *attention, struct error *err)
{
    for (int64_t chunk = 0; chunk < attention->chunks; chunk++)
        for (int64_t first = 0; first < pass->length; first += pass->extend.width) {
            int64_t count = MIN(pass->extend.width, pass->length - first);
            struct rotation move = {pass->rope_tables[1], pass->model->arch->pairs, first, count, attention->head_size};
            if (!attend_block(pass, *attention, chunk, first, first + count, err))
                return false;
            OP(pass, rotate, &move, matrix_rows(attention->keys, chunk * pass->length + first, count));
        }
    return true;
}
