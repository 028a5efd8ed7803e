/* Each step starts from the CPU's residual stream, so that no difference grows. A few tokens may still differ: the
 * last digit of a score can choose another expert. */
#include "engine/device.h"

#include "engine/head.h"
#include "engine/steps.h"

#include <math.h>
#include <stdlib.h>

#define TOKENS 16
#define MOST_STRAYS (TOKENS / 4)

/* Enough to reach the first experts of DeepSeek-V3, and the first full attention of Qwen3-Next. */
#define LAYERS 4

/* Of what a step adds. Where activations are rounded to 8 bits, a tiny difference moves some by a whole level. */
#define TOLERANCE 0.05

enum { CPU, DEVICE, SIDES };

struct check {
    struct engine engines[SIDES];
    struct pass passes[SIDES];
    float *before, *after[SIDES];
};

static bool report(const struct check *check, int64_t strays, const char *step, struct error *err)
{
    return strays <= MOST_STRAYS * check->passes->length / TOKENS ||
           fail(err,
                "%s: the GPU disagrees with the CPU in %s, for %" PRId64 " of %" PRId64 " tokens; use --device cpu",
                check->passes->model->path, step, strays, check->passes->length);
}

/* NaN on the CPU is the model's fault, which the run itself reports. */
static bool strays(double squared_error, double squared_size)
{
    return isfinite(squared_size) && !(squared_error <= TOLERANCE * TOLERANCE * squared_size);
}

static bool compare_streams(struct check *check, const char *step, struct error *err)
{
    struct pass *passes = check->passes;
    int64_t width = passes->hidden.columns, count = 0;
    for (int side = 0; side < SIDES; side++)
        if (!OP(&passes[side], download, passes[side].hidden, check->after[side], err))
            return false;
    for (int64_t t = 0; t < passes->length; t++) {
        double error = 0, size = 0;
        for (int64_t i = t * width; i < (t + 1) * width; i++) {
            double value = check->after[CPU][i], miss = check->after[DEVICE][i] - value,
                   added = value - check->before[i];
            error += miss * miss;
            size += added * added + 1e-10 * value * value; /* the stream itself has only F32's digits */
            check->before[i] = (float)value;
        }
        count += strays(error, size);
    }
    OP(&passes[DEVICE], upload, check->before, passes[DEVICE].hidden);
    return report(check, count, step, err);
}

static bool check_half(struct check *check, int layer, bool ffn, struct error *err)
{
    char *step = alloc_printf("the %s of layer %d", ffn ? "FFN" : "attention", layer);
    bool ok = true;
    for (struct pass *pass = check->passes; ok && pass < check->passes + SIDES; pass++)
        ok = ffn ? pass_ffn(pass, layer, err) : pass_attention(pass, layer, pass->live, err);
    ok = ok && compare_streams(check, step, err);
    free(step);
    return ok;
}

static bool check_head(struct check *check, const int32_t *targets, struct error *err)
{
    struct token_score scores[SIDES][TOKENS];
    int64_t count = 0;
    for (int side = 0; side < SIDES; side++)
        if (!pass_finish(&check->passes[side], err) ||
            !head_score(&check->passes[side], 1, false, targets, &(struct token_score *){scores[side]}, err))
            return false;
    for (int64_t t = 0; t < check->passes->length; t++)
        count += strays(pow(scores[DEVICE][t].nll - scores[CPU][t].nll, 2), 1 + pow(scores[CPU][t].nll / 4, 2));
    return report(check, count, "the head", err);
}

bool device_check(struct device *device, enum isa isa, const struct model *model, enum arithmetic arithmetic,
                  const int32_t *tokens, int64_t count, struct error *err)
{
    int64_t length = MIN(count, TOKENS), size = length * model->hp.embd;
    struct check check = {.before = alloc_zeroed((1 + SIDES) * (size_t)size, sizeof(float))};
    bool ok = true;
    for (int side = 0; ok && side < SIDES; side++) {
        check.engines[side] = engine_open(backend_open(side == DEVICE ? device : NULL, isa));
        check.after[side] = check.before + (1 + side) * size;
        ok = pass_open(&check.passes[side], &check.engines[side], model, arithmetic, length, err) &&
             pass_embed(&check.passes[side], tokens, 1, err);
    }
    ok = ok && compare_streams(&check, "the embedding", err);
    for (int half = 0; ok && half < 2 * MIN(LAYERS, model->hp.layers); half++)
        ok = check_half(&check, half / 2, half % 2, err);
    ok = ok && check_head(&check, tokens, err);
    for (int side = 0; side < SIDES; side++) {
        pass_close(&check.passes[side]);
        engine_close(&check.engines[side]);
    }
    free(check.before);
    return ok;
}
