#include "tests/support/logits.h"

#include <stdlib.h>

float *all_logits(const struct model *model, struct backend *backend, enum arithmetic arithmetic, enum latent_form form,
                  const int32_t *ids, int64_t length, struct error *err)
{
    struct engine engine = engine_open(backend);
    const struct backend_ops *ops = engine.backend->ops;
    struct pass pass = {0};
    struct matrix out;
    bool ok = pass_open(&pass, &engine, model, arithmetic, length, err) && pass_embed(&pass, ids, 1, err);
    pass.latent_form = form;
    for (int layer = 0; ok && layer < model->hp.layers; layer++)
        ok = pass_attention(&pass, layer, pass.live, err) && pass_ffn(&pass, layer, err);
    ok = ok && pass_finish(&pass, err) &&
         ops->reserve(engine.backend, &engine.wide, length, model->hp.vocab, &out, err) &&
         pass_logits(&pass, 0, out, err);

    float *logits = ok ? alloc_zeroed((size_t)(length * model->hp.vocab), sizeof *logits) : NULL;
    if (logits && !ops->download(backend, out, logits, err)) {
        free(logits);
        logits = NULL;
    }
    for (int64_t i = 0; logits && i < length * model->hp.vocab; i++)
        logits[i] /= model->hp.logit_divisor;
    pass_close(&pass);
    engine_close(&engine);
    return logits;
}
