/* What a config says about each layer: whether it slides, has linear attention, is dense, or has an indexer. */
#include "converters/checkpoint/checkpoint.h"

/* Marks the layers for which the list `key` says `marked`. `*listed` is false if there is no such list. */
static bool read_list(const json_t *config, const char *key, const char *marked, const char *unmarked,
                      enum layer_kind kind, struct hparams *hp, bool *listed, struct error *err)
{
    const json_t *list = json_member(config, key);
    *listed = list;
    for (int layer = 0; list && layer < hp->layers; layer++) {
        struct span entry = json_span(json_array_get(list, (size_t)layer));
        if (!span_is(entry, marked) && !span_is(entry, unmarked))
            return fail(err, "%s: layer %d is '%s'; expected %s or %s", key, layer, entry.data, marked, unmarked);
        hp->kinds[layer] |= span_is(entry, marked) ? kind : 0;
    }
    return true;
}

static json_int_t first_integer(const json_t *config, const char *keys, json_int_t fallback)
{
    for (char key[CHOICE_MAX]; choices_next(&keys, key);)
        if (json_is_integer(json_member(config, key)))
            return MIN(MAX(json_integer_value(json_member(config, key)), 0), MAX_LAYERS + 1);
    return fallback;
}

static bool read_periodic(const json_t *config, const char *marked, enum layer_kind kind, int period,
                          struct hparams *hp, struct error *err)
{
    bool listed;
    if (!read_list(config, "layer_types", marked, "full_attention", kind, hp, &listed, err))
        return false;
    const char *keys = "sliding_window_pattern|_sliding_window_pattern|full_attention_interval";
    if (!listed)
        hparams_set_period(hp, kind, (int)MAX(first_integer(config, keys, period), 1));
    return true;
}

static bool read_window(const json_t *config, const struct arch *arch, enum window_rule rule, struct hparams *hp,
                        struct error *err)
{
    const json_t *window = json_member(config, "sliding_window");
    bool enabled = rule == WINDOW_IF_SET || rule == WINDOW_PERIODIC ||
                   (rule != WINDOW_NEVER && json_is_true(json_member(config, "use_sliding_window")));
    if (!enabled || !window)
        return true;
    if (json_integer_value(window) < 1)
        return fail(err, "sliding_window: is not a positive whole number");

    bool listed = rule == WINDOW_PERIODIC;
    if (listed ? !read_periodic(config, "sliding_attention", LAYER_SLIDING, arch->period, hp, err)
               : rule == WINDOW_LATE_LAYERS && !read_list(config, "layer_types", "sliding_attention", "full_attention",
                                                          LAYER_SLIDING, hp, &listed, err))
        return false;
    json_int_t first = rule == WINDOW_LATE_LAYERS ? first_integer(config, "max_window_layers", 0) : 0;
    for (int layer = 0; layer < hp->layers; layer++) {
        hp->kinds[layer] |= !listed && layer >= first ? LAYER_SLIDING : 0;
        if (layer_is(hp, layer, LAYER_SLIDING))
            hp->window = (int)MIN(json_integer_value(window), INT32_MAX);
    }
    return true;
}

static bool read_dense_layers(const json_t *config, struct hparams *hp, struct error *err)
{
    bool listed;
    if (!read_list(config, "mlp_layer_types", "dense", "sparse", LAYER_DENSE, hp, &listed, err))
        return false;
    for (int layer = 0; !listed && layer < MIN(first_integer(config, "first_k_dense_replace", 0), hp->layers); layer++)
        hp->kinds[layer] |= LAYER_DENSE;
    return true;
}

static bool read_shared_indexers(const json_t *config, struct hparams *hp, struct error *err)
{
    bool listed;
    struct span pattern = json_span(json_member(config, "index_topk_pattern"));
    json_int_t period = first_integer(config, "index_topk_freq", 1);
    json_int_t offset = first_integer(config, "index_skip_topk_offset", 2);
    if (!read_list(config, "indexer_types", "shared", "full", LAYER_SHARES_INDEX, hp, &listed, err))
        return false;
    for (int layer = 0; !listed && layer < hp->layers; layer++)
        if ((size_t)layer < pattern.size ? pattern.data[layer] == 'S'
                                         : period > 1 && MAX(layer - offset + 1, 0) % period)
            hp->kinds[layer] |= LAYER_SHARES_INDEX;
    return true;
}

bool checkpoint_read_layers(const json_t *config, const struct arch *arch, enum window_rule rule, struct hparams *hp,
                            struct error *err)
{
    return read_window(config, arch, rule, hp, err) &&
           (!(arch->keys & KEYS_DELTA_NET) ||
            read_periodic(config, "linear_attention", LAYER_LINEAR, arch->period, hp, err)) &&
           (!(arch->keys & KEYS_ROUTER) || read_dense_layers(config, hp, err)) &&
           (!(arch->quirks & SHARES_INDEXERS) || read_shared_indexers(config, hp, err));
}
