#include "converters/gguf/layers.h"

#include "converters/gguf/keys.h"

#define WINDOW "attention.sliding_window"
#define WINDOW_PERIOD "attention.sliding_window_pattern"
#define LINEAR_PERIOD "full_attention_interval"
#define DENSE_LAYERS "leading_dense_block_count"
#define INDEXERS "attention.indexer.types"
#define PREDICTORS "nextn_predict_layers"

static bool write_dense_layers(struct model *model, struct error *err)
{
    const struct hparams *hp = &model->hp;
    int dense = 0;
    while (dense < hp->layers && layer_is(hp, dense, LAYER_DENSE))
        dense++;
    for (int layer = dense; layer < hp->layers; layer++)
        if (layer_is(hp, layer, LAYER_DENSE))
            return fail(err, "layer %d is dense, but llama.cpp has dense layers only at the start", layer);
    key_set_u32(model, DENSE_LAYERS, dense);
    return true;
}

/* A model without a window gets one as long as its context, unless sliding layers have a rope of their own. */
static bool write_period(struct model *model, struct error *err)
{
    const struct hparams *hp = &model->hp;
    bool linear = model->arch->keys & KEYS_DELTA_NET;
    int period = hparams_find_period(hp, linear ? LAYER_LINEAR : LAYER_SLIDING);
    if (!period || period > hp->layers)
        return fail(err, "llama.cpp needs some layers with full attention, evenly spaced");
    if (linear) {
        key_set_u32(model, LINEAR_PERIOD, period);
        return true;
    }
    meta_remove(&model->meta, arch_key(model->arch, WINDOW_PERIOD).text);
    if (period == 1 && hp->traits & LOCAL_ROPE)
        meta_remove(&model->meta, arch_key(model->arch, WINDOW).text);
    else
        key_set_u32(model, WINDOW, period == 1 ? hp->context : hp->window);
    if (period != 1 && period != model->arch->period)
        key_set_u32(model, WINDOW_PERIOD, period);
    return true;
}

static bool write_indexers(struct model *model, struct error *err)
{
    struct meta_entry *own = meta_put(&model->meta, arch_key(model->arch, INDEXERS).text, META_BOOL, true);
    for (int layer = 0; layer < model->hp.layers; layer++)
        meta_add(own, &(bool){!layer_is(&model->hp, layer, LAYER_SHARES_INDEX)});
    return !layer_is(&model->hp, 0, LAYER_SHARES_INDEX) || fail(err, "the first layer has no indexer to share");
}

bool gguf_write_layers(struct model *model, struct error *err)
{
    const struct arch *arch = model->arch;
    key_set_u32(model, "block_count", hparams_all_layers(&model->hp));
    if (model->hp.predictors)
        key_set_u32(model, PREDICTORS, model->hp.predictors);
    else
        meta_remove(&model->meta, arch_key(arch, PREDICTORS).text);
    return (!(arch->keys & KEYS_ROUTER) || write_dense_layers(model, err)) &&
           (!arch->period || write_period(model, err)) &&
           (!(arch->quirks & SHARES_INDEXERS) || write_indexers(model, err));
}

static bool read_period(struct model *model, struct error *err)
{
    struct hparams *hp = &model->hp;
    bool linear = model->arch->keys & KEYS_DELTA_NET;
    int period = model->arch->period;
    hp->window = model->arch->quirks & NO_HEAD ? 4096 : 0; /* Gemma 2's default */
    if (!key_read(model, linear ? LINEAR_PERIOD : WINDOW_PERIOD, META_U32, &period, err) ||
        (!linear && !key_read(model, WINDOW, META_U32, &hp->window, err)))
        return false;
    if (hp->window < 0 || period < 1)
        return fail(err, "the window, or the period of the layers with full attention, is out of range");
    if (linear || hp->window)
        hparams_set_period(hp, linear ? LAYER_LINEAR : LAYER_SLIDING, period);
    return true;
}

bool gguf_read_layers(struct model *model, struct error *err)
{
    struct hparams *hp = &model->hp;
    const struct arch *arch = model->arch;
    const struct meta_entry *indexers = NULL;
    int dense = 0;
    if (hp->predictors >= hp->layers || (hp->predictors && !arch_spec(arch, T_NEXT_JOIN)))
        return fail(err, "cannot have %d prediction layers among %d", hp->predictors, hp->layers);
    hp->layers -= hp->predictors;
    if ((arch->keys & KEYS_ROUTER && !key_read(model, DENSE_LAYERS, META_U32, &dense, err)) ||
        (arch->quirks & SHARES_INDEXERS &&
         !meta_expect(&model->meta, arch_key(arch, INDEXERS).text, META_BOOL, true, &indexers, err)))
        return false;
    for (int layer = 0; layer < hp->layers; layer++) {
        bool shares = indexers && layer < indexers->count && !meta_integer(indexers, layer);
        hp->kinds[layer] = (uint8_t)((layer < dense ? LAYER_DENSE : 0) | (shares ? LAYER_SHARES_INDEX : 0));
    }
    return !arch->period || read_period(model, err);
}

bool gguf_prune(struct model *model, const bool pruned[MAX_LAYERS], struct error *err)
{
    model_prune(model, pruned);
    return model->is_checkpoint || gguf_write_layers(model, err);
}

bool gguf_drop_predictors(struct model *model, struct error *err)
{
    bool pruned[MAX_LAYERS] = {0};
    for (int layer = model->hp.layers; layer < hparams_all_layers(&model->hp); layer++)
        pruned[layer] = true;
    return !model->hp.predictors || gguf_prune(model, pruned, err);
}
