#include "formats/model/hparams.h"

#include <float.h>
#include <math.h>

#define MAX_WIDTH (1 << 20)
#define AT(field) offsetof(struct hparams, field)

/* clang-format off */
const struct hparam_key hparam_keys[] = {
    {KEYS_COMMON,        "block_count",                       "num_hidden_layers|n_layer",           AT(layers),          MAX_LAYERS,    true},
    {KEYS_COMMON,        "context_length",                    "max_position_embeddings|n_positions", AT(context),         INT32_MAX,     true},
    {KEYS_COMMON,        "embedding_length",                  "hidden_size|n_embd",                  AT(embd),            MAX_WIDTH,     true},
    {KEYS_COMMON,        "feed_forward_length",               "intermediate_size|n_inner",           AT(ff),              MAX_WIDTH,     false},
    {KEYS_COMMON,        "attention.head_count",              "num_attention_heads|n_head",          AT(heads),           1024,          true},
    {KEYS_GROUPED_HEADS, "attention.head_count_kv",           "num_key_value_heads",                 AT(kv_heads),        1024,          false},
    {KEYS_GROUPED_HEADS, "attention.key_length",              "head_dim",                            AT(head_size),       MAX_HEAD_SIZE, false},
    {KEYS_GROUPED_HEADS, "attention.value_length",            "head_dim",                            AT(head_size),       MAX_HEAD_SIZE, false},
    {KEYS_RMS_NORM,      "attention.layer_norm_rms_epsilon",  "rms_norm_eps",                        AT(norm_epsilon),    0,             true},
    {KEYS_LAYER_NORM,    "attention.layer_norm_epsilon",      "layer_norm_epsilon",                  AT(norm_epsilon),    0,             true},
    {KEYS_EXPERTS,       "expert_count",                      "num_experts|num_local_experts",       AT(experts),         MAX_EXPERTS,   false},
    {KEYS_EXPERTS,       "expert_used_count",                 "num_experts_per_tok",                 AT(experts_used),    MAX_EXPERTS,   false},
    {KEYS_EXPERT_WIDTH,  "expert_feed_forward_length",        "moe_intermediate_size",               AT(expert_ff),       MAX_WIDTH,     false},
    {KEYS_SHARED_EXPERT, "expert_shared_feed_forward_length", "shared_intermediate_size",            AT(shared_ff),       MAX_WIDTH,     false},
    {KEYS_MULTIPLIERS,   "attention.scale",                   "attention_multiplier",                AT(attention_scale), 0,             false},
    {KEYS_MULTIPLIERS,   "embedding_scale",                   "embedding_multiplier",                AT(embedding_scale), 0,             false},
    {KEYS_MULTIPLIERS,   "residual_scale",                    "residual_multiplier",                 AT(residual_scale),  0,             false},
    {KEYS_MULTIPLIERS,   "logit_scale",                       "logits_scaling",                      AT(logit_divisor),   0,             true},
};
/* clang-format on */

const int hparam_key_count = COUNT_OF(hparam_keys);

bool hparam_set(struct hparams *hp, const struct hparam_key *key, double value, struct error *err)
{
    void *field = (char *)hp + key->offset;
    if (!key->limit) {
        if (!(value >= FLT_MIN && value <= FLT_MAX))
            return fail(err, "is %g; expected a positive number", value);
        *(float *)field = (float)value;
        return true;
    }
    if (!(value >= key->required && value <= key->limit && value == floor(value)))
        return fail(err, "is %.15g; expected a whole number from %d to the limit of %d", value, key->required,
                    key->limit);
    *(int *)field = (int)value;
    return true;
}

double hparam_get(const struct hparams *hp, const struct hparam_key *key)
{
    const void *field = (const char *)hp + key->offset;
    return key->limit ? *(const int *)field : (double)*(const float *)field;
}

bool hparams_complete(struct hparams *hp, struct error *err)
{
    hp->ff = hp->ff ? hp->ff : 4 * hp->embd;
    hp->kv_heads = hp->kv_heads ? hp->kv_heads : hp->heads;
    hp->head_size = hp->head_size ? hp->head_size : hp->embd / hp->heads;
    hp->expert_ff = hp->expert_ff || !hp->experts ? hp->expert_ff : hp->ff;
    hp->attention_scale = hp->attention_scale > 0 ? hp->attention_scale : 1 / sqrtf((float)hp->head_size);
    hp->embedding_scale = hp->embedding_scale > 0 ? hp->embedding_scale : 1;
    hp->residual_scale = hp->residual_scale > 0 ? hp->residual_scale : 1;
    hp->logit_divisor = hp->logit_divisor > 0 ? hp->logit_divisor : 1;

    if (hp->heads % hp->kv_heads)
        return fail(err, "%d attention heads cannot share %d key-value heads", hp->heads, hp->kv_heads);
    if (hp->head_size < 2 || hp->head_size > MAX_HEAD_SIZE || hp->head_size % 2)
        return fail(err, "the head size is %d; expected an even number up to %d", hp->head_size, MAX_HEAD_SIZE);
    if (hp->experts_used > hp->experts || (hp->experts && !hp->experts_used))
        return fail(err, "cannot route each token to %d of %d experts", hp->experts_used, hp->experts);
    return true;
}
