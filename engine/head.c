#include "engine/head.h"

#include "engine/steps.h"

#include <math.h>
#include <stdlib.h>

#define TILE_TOKENS 1024

static bool gather_softmaxes(struct pass *passes, int count, bool has_reference, struct softmax *softmaxes,
                             struct error *err)
{
    int64_t rows = passes[0].hidden.rows;
    int vocabulary = passes[0].model->hp.vocab;
    struct matrix tiles, sums;
    if (!OP(passes, reserve, &passes[0].engine->wide, (1 + has_reference) * rows, TILE_TOKENS, &tiles, err) ||
        !OP(passes, reserve, &passes[0].engine->update, count * rows, SOFTMAX_COLUMNS, &sums, err))
        return false;
    OP(passes, upload, (const float *)softmaxes, sums);

    for (int32_t first = 0; first < vocabulary; first += TILE_TOKENS) {
        struct logit_tile reference;
        for (int p = 0; p < count; p++) {
            bool compared = has_reference && p > 0;
            struct logit_tile tile = {
                .logits =
                    matrix_columns(matrix_rows(tiles, compared * rows, rows), 0, MIN(TILE_TOKENS, vocabulary - first)),
                .scale = 1 / passes[p].model->hp.logit_divisor,
                .first_token = first,
                .softmaxes = matrix_rows(sums, p * rows, rows),
            };
            if (!pass_logits(&passes[p], first, tile.logits, err))
                return false;
            OP(passes, score, &tile, compared ? &reference : NULL);
            if (p == 0)
                reference = tile;
        }
    }
    return OP(passes, download, sums, (float *)softmaxes, err);
}

static double log_partition(const struct softmax *softmax)
{
    return softmax->largest + log(softmax->sum);
}

bool head_score(struct pass *passes, int count, bool has_reference, const int32_t *targets,
                struct token_score *const *scores, struct error *err)
{
    int64_t rows = passes[0].hidden.rows;
    struct softmax *softmaxes = alloc_zeroed((size_t)(count * rows), sizeof *softmaxes);
    for (int64_t i = 0; i < count * rows; i++)
        softmaxes[i] =
            (struct softmax){.largest = -INFINITY, .reference_largest = -INFINITY, .target = targets[i % rows]};
    bool ok = gather_softmaxes(passes, count, has_reference, softmaxes, err);

    for (int p = 0; ok && p < count; p++)
        for (int64_t row = 0; row < rows; row++) {
            const struct softmax *own = &softmaxes[p * rows + row], *reference = &softmaxes[row];
            double kld = has_reference && p > 0
                             ? own->difference / reference->sum + log_partition(own) - log_partition(reference)
                             : 0;
            scores[p][row] = (struct token_score){log_partition(own) - own->target_logit, kld, own->top};
        }
    free(softmaxes);
    return ok;
}

bool head_logits(struct pass *pass, int64_t first, int64_t count, float *logits, struct error *err)
{
    struct matrix out;
    operand_set(&pass->head_input, matrix_rows(pass->hidden, first, count), pass->arithmetic);
    bool ok = OP(pass, reserve, &pass->engine->wide, count, pass->model->hp.vocab, &out, err) &&
              pass_logits(pass, 0, out, err) && OP(pass, download, out, logits, err);
    operand_set(&pass->head_input, pass->hidden, pass->arithmetic);
    return ok;
}
