#include "formats/model/hparams.h"

#include <float.h>
#include <math.h>

#define MAX_WIDTH (1 << 20)
#define MAX_HEADS 1024
#define AT(field) offsetof(struct hparams, field)

/* clang-format off */
const struct hparam_key hparam_keys[] = {
    {KEYS_COMMON,        "block_count",                       "num_hidden_layers|n_layer|n_layers",              AT(layers),             MAX_LAYERS,          KEY_REQUIRED},
    {KEYS_COMMON,        "context_length",                    "max_position_embeddings|n_positions|max_seq_len", AT(context),            INT32_MAX,           KEY_REQUIRED},
    {KEYS_COMMON,        "embedding_length",                  "hidden_size|n_embd|d_model",                      AT(embd),               MAX_WIDTH,           KEY_REQUIRED},
    {KEYS_COMMON,        "feed_forward_length",               "intermediate_size|n_inner",                       AT(ff),                 MAX_WIDTH},
    {KEYS_COMMON,        "attention.head_count",              "num_attention_heads|n_head|n_heads",              AT(heads),              MAX_HEADS,           KEY_REQUIRED},
    {KEYS_COMMON,        "nextn_predict_layers",              NULL,                                              AT(predictors),         MAX_LAYERS},
    {KEYS_GROUPED_HEADS, "attention.head_count_kv",           "num_key_value_heads",                             AT(kv_heads),           MAX_HEADS},
    {KEYS_GROUPED_HEADS, "attention.key_length",              "head_dim",                                        AT(head_size),          MAX_HEAD_SIZE},
    {KEYS_GROUPED_HEADS, "attention.value_length",            "head_dim",                                        AT(head_size),          MAX_HEAD_SIZE},
    {KEYS_RMS_NORM,      "attention.layer_norm_rms_epsilon",  "rms_norm_eps",                                    AT(norm_epsilon),       0,                   KEY_REQUIRED},
    {KEYS_LAYER_NORM,    "attention.layer_norm_epsilon",      "layer_norm_epsilon",                              AT(norm_epsilon),       0,                   KEY_REQUIRED},
    {KEYS_EXPERTS,       "expert_count",                      "num_experts|n_routed_experts|num_local_experts",  AT(experts),            MAX_EXPERTS},
    {KEYS_EXPERTS,       "expert_used_count",                 "num_experts_per_tok",                             AT(experts_used),       MAX_EXPERTS},
    {KEYS_EXPERT_WIDTH,  "expert_feed_forward_length",        "moe_intermediate_size",                           AT(expert_ff),          MAX_WIDTH},
    {KEYS_SHARED_EXPERT, "expert_shared_feed_forward_length", "shared_intermediate_size|shared_expert_intermediate_size", AT(shared_ff), MAX_WIDTH},
    {KEYS_MULTIPLIERS,   "attention.scale",                   "attention_multiplier",                            AT(attention_scale)},
    {KEYS_MULTIPLIERS,   "embedding_scale",                   "embedding_multiplier",                            AT(embedding_scale)},
    {KEYS_MULTIPLIERS,   "residual_scale",                    "residual_multiplier",                             AT(residual_scale)},
    {KEYS_MULTIPLIERS,   "logit_scale",                       "logits_scaling",                                  AT(logit_divisor),      0,                   KEY_REQUIRED},
    {KEYS_ROUTER,        "expert_shared_count",               "n_shared_experts",                                AT(shared_experts),     MAX_EXPERTS,         KEY_REQUIRED},
    {KEYS_ROUTER,        "expert_weights_scale",              "routed_scaling_factor",                           AT(router.scale)},
    {KEYS_ROUTER,        "expert_group_count",                "n_group",                                         AT(router.groups),      MAX_EXPERTS},
    {KEYS_ROUTER,        "expert_group_used_count",           "topk_group",                                      AT(router.groups_used), MAX_EXPERTS},
    {KEYS_LATENT,        "attention.q_lora_rank",             "q_lora_rank",                                     AT(latent.query_rank),  MAX_WIDTH,           KEY_WRITTEN},
    {KEYS_LATENT,        "attention.kv_lora_rank",            "kv_lora_rank",                                    AT(latent.rank),        MAX_ATTENTION_WIDTH, KEY_REQUIRED},
    {KEYS_LATENT,        "attention.key_length_mla",          NULL,                                              AT(head_size),          MAX_HEAD_SIZE},
    {KEYS_LATENT,        "attention.value_length_mla",        "v_head_dim",                                      AT(value_size),         MAX_HEAD_SIZE},
    {KEYS_LATENT,        NULL,                                "qk_nope_head_dim",                                AT(latent.plain),       MAX_HEAD_SIZE,       KEY_REQUIRED},
    {KEYS_LATENT,        "rope.dimension_count",              "qk_rope_head_dim",                                AT(latent.rotary),      MAX_HEAD_SIZE,       KEY_REQUIRED},
    {KEYS_INDEXER,       "attention.indexer.head_count",      "index_n_heads",                                   AT(latent.index_heads), MAX_HEADS,           KEY_REQUIRED},
    {KEYS_INDEXER,       "attention.indexer.key_length",      "index_head_dim",                                  AT(latent.index_size),  MAX_HEAD_SIZE,       KEY_REQUIRED},
    {KEYS_INDEXER,       "attention.indexer.top_k",           "index_topk",                                      AT(latent.index_top),   INT32_MAX,           KEY_REQUIRED},
    {KEYS_DELTA_NET,     "ssm.conv_kernel",                   "linear_conv_kernel_dim",                          AT(delta.kernel),       64,                  KEY_REQUIRED},
    {KEYS_DELTA_NET,     "ssm.state_size",                    "linear_key_head_dim",                             AT(delta.size),         MAX_STATE_SIZE,      KEY_REQUIRED},
    {KEYS_DELTA_NET,     "ssm.group_count",                   "linear_num_key_heads",                            AT(delta.key_heads),    MAX_HEADS,           KEY_REQUIRED},
    {KEYS_DELTA_NET,     "ssm.time_step_rank",                "linear_num_value_heads",                          AT(delta.value_heads),  MAX_HEADS,           KEY_REQUIRED},
    {KEYS_ALIBI,         "attention.max_alibi_bias",          "alibi_bias_max",                                  AT(alibi)},
    {KEYS_ALIBI,         "attention.clamp_kqv",               "clip_qkv",                                        AT(qkv_limit)},
    {KEYS_SOFT_CAPS,     "attn_logit_softcapping",            "attn_logit_softcapping",                          AT(attention_cap),      0,                   KEY_REQUIRED},
    {KEYS_SOFT_CAPS,     "final_logit_softcapping",           "final_logit_softcapping",                         AT(logit_cap),          0,                   KEY_REQUIRED},
    {KEYS_LOGIT_CAP,     "final_logit_softcapping",           "final_logit_softcapping",                         AT(logit_cap)},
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
    int least = key->need == KEY_REQUIRED;
    if (!(value >= least && value <= key->limit && value == floor(value)))
        return fail(err, "is %.15g; expected a whole number from %d to the limit of %d", value, least, key->limit);
    *(int *)field = (int)value;
    return true;
}

double hparam_get(const struct hparams *hp, const struct hparam_key *key)
{
    const void *field = (const char *)hp + key->offset;
    return key->limit ? *(const int *)field : (double)*(const float *)field;
}

static bool in_period(int layer, int period)
{
    return (layer + 1) % period != 0;
}

void hparams_set_period(struct hparams *hp, enum layer_kind kind, int period)
{
    for (int layer = 0; layer < hp->layers; layer++)
        hp->kinds[layer] |= in_period(layer, period) ? kind : 0;
}

int hparams_find_period(const struct hparams *hp, enum layer_kind kind)
{
    int period = 1;
    while (period <= hp->layers && layer_is(hp, period - 1, kind))
        period++;
    for (int layer = 0; layer < hp->layers; layer++)
        if (layer_is(hp, layer, kind) != in_period(layer, period))
            return 0;
    return period;
}

static bool complete_router(struct hparams *hp, struct error *err)
{
    struct router *router = &hp->router;
    router->scale = router->scale > 0 ? router->scale : 1;
    if (router->groups <= 1 || router->groups_used == router->groups) /* llama.cpp aborts on groups that are all used */
        router->groups = router->groups_used = 0;
    if (hp->experts_used > hp->experts || (hp->experts && !hp->experts_used))
        return fail(err, "cannot route each token to %d of %d experts", hp->experts_used, hp->experts);
    int size = router->groups ? hp->experts / router->groups : 0;
    return !router->groups ||
           (hp->experts % router->groups == 0 && size >= 2 && router->groups_used < router->groups &&
            router->groups_used * size >= hp->experts_used) ||
           fail(err, "cannot choose %d of %d experts from %d of %d groups", hp->experts_used, hp->experts,
                router->groups_used, router->groups);
}

static bool check_mixers(const struct hparams *hp, struct error *err)
{
    const struct latent *latent = &hp->latent;
    if (latent->rank && (latent->plain < 1 || latent->rank + latent->rotary > MAX_ATTENTION_WIDTH))
        return fail(err, "a latent of %d, with heads of %d plain and %d rotary channels, is past the limits",
                    latent->rank, latent->plain, latent->rotary);
    if (latent->index_top && (!latent->query_rank || latent->index_size < latent->rotary))
        return fail(err, "an indexer needs a query rank, and heads no smaller than the rotary part");
    return !hp->delta.size || hp->delta.value_heads % hp->delta.key_heads == 0 ||
           fail(err, "%d value heads cannot share %d key heads", hp->delta.value_heads, hp->delta.key_heads);
}

bool hparams_complete(struct hparams *hp, struct error *err)
{
    hp->ff = hp->ff ? hp->ff : 4 * hp->embd;
    hp->kv_heads = hp->kv_heads ? hp->kv_heads : hp->heads;
    hp->head_size = hp->head_size ? hp->head_size : hp->embd / hp->heads;
    hp->expert_ff = hp->expert_ff || !hp->experts ? hp->expert_ff : hp->ff;
    hp->value_size = hp->value_size ? hp->value_size : hp->head_size;
    hp->shared_ff = hp->shared_experts ? hp->shared_experts * hp->expert_ff : hp->shared_ff;
    hp->attention_scale = hp->attention_scale > 0 ? hp->attention_scale : 1 / sqrtf((float)hp->head_size);
    hp->embedding_scale = hp->embedding_scale > 0       ? hp->embedding_scale
                          : hp->traits & ROOT_EMBEDDING ? sqrtf((float)hp->embd)
                                                        : 1;
    hp->residual_scale = hp->residual_scale > 0 ? hp->residual_scale : 1;
    hp->logit_divisor = hp->logit_divisor > 0 ? hp->logit_divisor : 1;

    if (hp->heads % hp->kv_heads)
        return fail(err, "%d attention heads cannot share %d key-value heads", hp->heads, hp->kv_heads);
    if (hp->head_size < 2 || hp->head_size > MAX_HEAD_SIZE || hp->head_size % 2)
        return fail(err, "the head size is %d; expected an even number up to %d", hp->head_size, MAX_HEAD_SIZE);
    return complete_router(hp, err) && check_mixers(hp, err);
}
