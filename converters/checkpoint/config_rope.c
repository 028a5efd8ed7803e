/* A config's rotary settings, as transformers 4 (`rope_scaling`) or 5 (`rope_parameters`) spells them. */
#include "converters/checkpoint/checkpoint.h"

#include <float.h>
#include <math.h>

struct rope_config {
    const json_t *own, *parameters, *root; /* in the order in which they are asked */
    struct error *err;
    bool ok;
};

#define REQUIRED NAN

static const json_t *field(const struct rope_config *config, const char *name)
{
    const json_t *value = json_member(config->own, name);
    value = value ? value : json_member(config->parameters, name);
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
    if (hp->latent.rank)
        hp->attention_scale *= (float)pow(yarn_amplitude(rope->factor, below), 2);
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

static bool read_dims(struct rope_config *config, struct hparams *hp, struct error *err)
{
    double share = positive(config, "partial_rotary_factor", 1);
    double dims =
        hp->latent.rank ? hp->latent.rotary : floor(positive(config, "rotary_dim", hp->head_size * share) + 1e-4);
    if (!hp->latent.rank && dims != hp->head_size && !(hp->traits & PARTIAL_ROTARY))
        return fail(err, "partial_rotary_factor must be 1 in this architecture");
    if (dims < 2 || dims > hp->head_size || fmod(dims, 2) != 0)
        return fail(err, "%g channels of a head of %d cannot be rotary", dims, hp->head_size);
    hp->rope.dims = (int)dims;
    return true;
}

static bool read_local_rope(const json_t *root, struct hparams *hp, struct error *err)
{
    const json_t *own = json_member(json_member(root, "rope_parameters"), "sliding_attention");
    struct rope_config config = {own, NULL, root, err, true};
    const char *key = json_member(own, "rope_theta") ? "rope_theta" : "rope_local_base_freq";
    hp->local_rope = (struct rope){hp->rope.dims, positive(&config, key, 10000), 1, .factor = 1};
    return config.ok && (choices_have("|default", span_of(json_text(own, "rope_type"))) ||
                         fail(err, "the rope of sliding layers must not be scaled"));
}

bool checkpoint_read_rope(const json_t *root, struct hparams *hp, struct error *err)
{
    /* As in transformers, a rope_scaling added to a config that already has rope_parameters wins. */
    json_t *parameters = json_member(root, "rope_parameters"), *scaling = json_member(root, "rope_scaling");
    if ((parameters && !json_is_object(parameters)) || (scaling && !json_is_object(scaling)))
        return fail(err, "rope_parameters or rope_scaling is not an object");
    json_t *nested = json_member(parameters, "full_attention");
    parameters = nested ? nested : parameters;
    struct rope_config config = {json_object_size(scaling) ? scaling : parameters, parameters, root, err, true};

    struct rope *rope = &hp->rope;
    *rope = (struct rope){.amplitude = 1, .factor = 1, .original_context = hp->context};
    rope->base = positive(&config, "rope_theta", 10000);
    if (!read_dims(&config, hp, err) || (hp->traits & LOCAL_ROPE && !read_local_rope(root, hp, err)))
        return false;
    for (size_t i = 0; i < COUNT_OF(rope->sections); i++)
        rope->sections[i] = (int32_t)json_integer_value(json_array_get(field(&config, "mrope_section"), i));

    struct span kind = span_of(json_text(config.own, json_member(config.own, "rope_type") ? "rope_type" : "type"));
    if (hp->latent.rank && !choices_have("|default|yarn", kind))
        return fail(err, "latent attention takes no rope scaling but YaRN, and this is '%s'", kind.data);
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
