#include "verify/trace.h"

#include "engine/steps.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#define TRACED_TOKENS 2048

/* The probe is the model, given the reference's input at every step. */
enum { REFERENCE, MODEL, PROBE, PASSES };

struct route_recorder {
    struct observer observer;
    bool *chosen; /* [token][expert] */
};

struct tracer {
    struct pass passes[PASSES];
    struct route_recorder recorders[PASSES];
    float *before, *after, *found; /* the reference's stream around a step, and another pass's */
};

static bool record_routes(struct observer *observer, struct pass *pass, struct operand *input, struct product *products,
                          int count, struct error *err)
{
    bool *chosen = ((struct route_recorder *)observer)->chosen;
    for (const struct product *product = products; product < products + count; product++) {
        if (!product->tensor || product->tensor->role != T_EXP_UP)
            continue;
        int expert = product->view / tensor_parts(product->tensor);
        for (int64_t t = 0; t < product->out.rows; t++)
            chosen[product_input(product, t) * pass->model->hp.experts + expert] = true;
    }
    return OP(pass, multiply, input, products, count, err);
}

/* The pass's error, over the reference's stream less `origin`, which may be NULL. */
static bool measure_stream(struct tracer *tracer, struct pass *pass, const float *origin, double *result,
                           struct error *err)
{
    int64_t width = pass->hidden.columns;
    double errors = 0, sizes = DBL_MIN;
    if (!OP(pass, download, pass->hidden, tracer->found, err))
        return false;
    for (int64_t t = 0; t < pass->hidden.rows; t++) {
        double error = 0, size = 0, norm = DBL_MIN;
        for (int64_t i = t * width; i < (t + 1) * width; i++) {
            double value = tracer->after[i], miss = tracer->found[i] - value, step = value - (origin ? origin[i] : 0);
            error += miss * miss;
            size += step * step;
            norm += value * value;
        }
        errors += error / norm;
        sizes += size / norm;
    }
    *result = sqrt(errors / sizes);
    return true;
}

static void compare_routes(struct tracer *tracer, struct layer_trace *result)
{
    const struct pass *pass = tracer->passes;
    int64_t experts = pass->model->hp.experts, choices = 0, shared = 0;
    for (int64_t i = 0; i < pass->hidden.rows * experts; i++) {
        bool expected = tracer->recorders[REFERENCE].chosen[i];
        result->expert_tokens[i % experts] += expected;
        choices += expected;
        shared += expected && tracer->recorders[MODEL].chosen[i];
        tracer->recorders[REFERENCE].chosen[i] = tracer->recorders[MODEL].chosen[i] = false;
    }
    result->agreement = choices ? (double)shared / (double)choices : NAN;
}

static bool trace_layer(struct tracer *tracer, int layer, struct layer_trace *result, struct error *err)
{
    struct pass *passes = tracer->passes;
    for (int half = 0; half < 2; half++) {
        if (!OP(passes, download, passes[REFERENCE].hidden, tracer->before, err))
            return false;
        OP(passes, copy, passes[REFERENCE].hidden, passes[PROBE].hidden);
        for (struct pass *pass = passes; pass < passes + PASSES; pass++)
            if (!(half ? pass_ffn(pass, layer, err) : pass_attention(pass, layer, pass->live, err)))
                return false;
        if (!OP(passes, download, passes[REFERENCE].hidden, tracer->after, err) ||
            !measure_stream(tracer, &passes[PROBE], tracer->before, &result->own[half], err))
            return false;
    }
    compare_routes(tracer, result);
    return measure_stream(tracer, &passes[MODEL], NULL, &result->error, err);
}

bool trace_layers(struct trace *trace, const struct subject *subject, const struct subject *reference,
                  const struct corpus *corpus, struct device *device, enum isa isa, const struct reporter *reporter,
                  struct error *err)
{
    const struct hparams *hp = &reference->model.hp, *own = &subject->model.hp;
    if (hp->layers != own->layers || hp->embd != own->embd || hp->experts != own->experts)
        return true;
    int64_t chunks = MIN(MAX(TRACED_TOKENS / corpus->length, 1), corpus->chunks), tokens = chunks * corpus->length;
    struct engine engine = engine_open(backend_open(device, isa));
    struct tracer tracer = {.before = alloc_scratch(type_bytes(TYPE_F32, 3 * tokens * hp->embd), err)};
    bool ok = tracer.before;
    *trace = (struct trace){tokens, alloc_zeroed((size_t)hp->layers, sizeof *trace->layers)};
    for (int i = 0; ok && i < PASSES; i++) {
        const struct subject *whose = i == REFERENCE ? reference : subject;
        tracer.after = tracer.before + tokens * hp->embd;
        tracer.found = tracer.after + tokens * hp->embd;
        tracer.recorders[i] =
            (struct route_recorder){{record_routes}, alloc_zeroed((size_t)(tokens * hp->experts) + 1, sizeof(bool))};
        ok = pass_open(&tracer.passes[i], &engine, &whose->model, whose->arithmetic, corpus->length, err) &&
             pass_embed(&tracer.passes[i], corpus->tokens, chunks, err);
        tracer.passes[i].observer = &tracer.recorders[i].observer;
    }
    for (int layer = 0; ok && layer < hp->layers; layer++) {
        report_progress(reporter, layer, hp->layers, "layers");
        ok = trace_layer(&tracer, layer, &trace->layers[layer], err);
    }
    report_progress(reporter, hp->layers, hp->layers, "layers");

    for (int i = 0; i < PASSES; i++) {
        pass_close(&tracer.passes[i]);
        free(tracer.recorders[i].chosen);
    }
    free(tracer.before);
    engine_close(&engine);
    return ok;
}
