/* A config's rotary settings, as transformers 4 (`rope_scaling`) or 5 (`rope_parameters`) spells them. */
#include "converters/checkpoint/checkpoint.h"

#include <float.h>
#include <math.h>

struct rope_config {
    const json_t *root, *own;
    struct error *err;
    bool ok;
};

#define REQUIRED NAN

static const json_t *field(const struct rope_config *config, const char *name)
{
    const json_t *value = json_member(config->own, name);
    return value ? value : json_member(config->root, name);
}

static float checked_positive(struct rope_config *config, const char *name, const json_t *value)
{
    double number = json_number_value(value);
    if (number >= FLT_MIN && number <= INT32_MAX / 2)
        return (float)number;
    if (config->ok)
        config->ok = fail(config->err, "rope setting %s: %s", name, value ? "is not a positive number" : "is missing");
    return 1;
}

static float positive(struct rope_config *config, const char *name, double fallback)
{
    const json_t *value = field(config, name);
    return value || isnan(fallback) ? checked_positive(config, name, value) : (float)fallback;
}

static void read_original_context(struct rope_config *config, struct hparams *hp)
{
    hp->rope.original_context =
        (int)ceilf(positive(config, "original_max_position_embeddings", MIN(hp->context, 1 << 30)));
}

static void read_yarn(struct rope_config *config, struct hparams *hp)
{
    struct rope *rope = &hp->rope;
    read_original_context(config, hp);
    rope->scaling = ROPE_YARN;
    rope->factor = positive(config, "factor", (double)hp->context / rope->original_context);
    rope->beta_fast = positive(config, "beta_fast", YARN_BETA_FAST);
    rope->beta_slow = positive(config, "beta_slow", YARN_BETA_SLOW);
    rope->truncate = !json_is_false(field(config, "truncate"));

    double above = json_number_value(field(config, "mscale")),
           below = json_number_value(field(config, "mscale_all_dim"));
    double amplitude = above != 0 && below != 0
                           ? yarn_amplitude(rope->factor, above) / yarn_amplitude(rope->factor, below)
                           : yarn_amplitude(rope->factor, 1);
    rope->amplitude = positive(config, "attention_factor", amplitude);
}

static void read_llama3(struct rope_config *config, struct hparams *hp)
{
    struct rope *rope = &hp->rope;
    read_original_context(config, hp);
    double factor = positive(config, "factor", REQUIRED);
    double low = positive(config, "low_freq_factor", REQUIRED), high = positive(config, "high_freq_factor", REQUIRED);
    rope->tables = ROPE_ONE_TABLE;
    for (int i = 0; i < rope->dims / 2; i++) {
        double turns = rope->original_context * rope_base_frequency(rope, i) / (2 * M_PI);
        double kept = fmin(fmax((turns - low) / (high - low), 0), 1);
        rope->divisors[0][i] = (float)(1 / ((1 - kept) / factor + kept));
    }
}

static void read_longrope(struct rope_config *config, struct hparams *hp)
{
    static const char *const names[] = {"short_factor", "long_factor"};
    struct rope *rope = &hp->rope;
    read_original_context(config, hp);
    rope->tables = ROPE_TWO_TABLES;
    for (int table = 0; table < 2; table++) {
        const json_t *list = field(config, names[table]);
        if (json_array_size(list) != (size_t)rope->dims / 2 && config->ok)
            config->ok = fail(config->err, "rope setting %s: expected %d numbers", names[table], rope->dims / 2);
        for (int i = 0; i < rope->dims / 2; i++)
            rope->divisors[table][i] = checked_positive(config, names[table], json_array_get(list, (size_t)i));
    }
    double factor = positive(config, "factor", (double)hp->context / rope->original_context);
    double amplitude = factor > 1 ? sqrt(1 + log(factor) / log(rope->original_context)) : 1;
    rope->amplitude = positive(config, "attention_factor", amplitude);
}

bool checkpoint_read_rope(const json_t *root, struct hparams *hp, struct error *err)
{
    /* As in transformers, a rope_scaling added to a config that already has rope_parameters wins. */
    json_t *parameters = json_member(root, "rope_parameters"), *scaling = json_member(root, "rope_scaling");
    if ((parameters && !json_is_object(parameters)) || (scaling && !json_is_object(scaling)))
        return fail(err, "rope_parameters or rope_scaling is not an object");
    json_t *nested = json_member(parameters, "full_attention");
    parameters = nested ? nested : parameters;
    struct rope_config config = {root, json_object_size(scaling) ? scaling : parameters, err, true};

    const json_t *theta = json_member(parameters, "rope_theta");
    struct rope *rope = &hp->rope;
    *rope = (struct rope){.dims = hp->head_size, .amplitude = 1, .factor = 1, .original_context = hp->context};
    rope->base = positive(&config, "rope_theta", theta ? checked_positive(&config, "rope_theta", theta) : 10000);
    if (positive(&config, "partial_rotary_factor", 1) != 1)
        return fail(err, "partial_rotary_factor must be 1 in this architecture");

    struct span kind = span_of(json_text(config.own, json_member(config.own, "rope_type") ? "rope_type" : "type"));
    if (span_is(kind, "yarn")) {
        read_yarn(&config, hp);
    } else if (span_is(kind, "llama3")) {
        read_llama3(&config, hp);
    } else if (choices_have("longrope|su", kind)) {
        read_longrope(&config, hp);
    } else if (choices_have("linear|dynamic", kind)) {
        rope->scaling = span_is(kind, "linear") ? ROPE_LINEAR : ROPE_DYNAMIC;
        rope->factor = positive(&config, "factor", REQUIRED);
    } else if (kind.size && !span_is(kind, "default")) {
        return fail(err, "unknown rope kind '%s'; supported: default, linear, dynamic, yarn, llama3, longrope",
                    kind.data);
    }
    return config.ok;
}
