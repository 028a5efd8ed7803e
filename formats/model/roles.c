#include "formats/model/roles.h"

/* clang-format off */
const struct role_traits role_traits[ROLE_COUNT] = {
    /*                      GGUF name                 rows                 columns */
    [T_EMBEDDING]        = {"token_embd",             D_VOCAB,             D_EMBD},
    [T_POSITIONS]        = {"position_embd",          D_CONTEXT,           D_EMBD,         .keep_f32 = true},
    [T_OUTPUT_NORM]      = {"output_norm",            D_ONE,               D_EMBD},
    [T_OUTPUT]           = {"output",                 D_VOCAB,             D_EMBD},
    [T_ROPE_TABLE]       = {"rope_freqs",             D_ONE,               D_ROPE_PAIRS},
    [T_ROPE_SHORT]       = {"rope_factors_short",     D_ONE,               D_ROPE_PAIRS},
    [T_ROPE_LONG]        = {"rope_factors_long",      D_ONE,               D_ROPE_PAIRS},

    [T_ATTN_NORM]        = {"attn_norm",              D_ONE,               D_EMBD},
    [T_Q]                = {"attn_q",                 D_Q,                 D_EMBD,         IN_SOFTMAX},
    [T_K]                = {"attn_k",                 D_KV,                D_EMBD,         IN_SOFTMAX},
    [T_V]                = {"attn_v",                 D_KV,                D_EMBD,         IN_SOFTMAX},
    [T_QKV]              = {"attn_qkv",               D_QKV,               D_EMBD,         IN_SOFTMAX},
    [T_Q_NORM]           = {"attn_q_norm",            D_ONE,               D_Q_NORM,       IN_SOFTMAX},
    [T_K_NORM]           = {"attn_k_norm",            D_ONE,               D_K_NORM,       IN_SOFTMAX},
    [T_SINKS]            = {"attn_sinks",             D_ONE,               D_HEADS,        IN_SOFTMAX},
    [T_ATTN_OUT]         = {"attn_output",            D_EMBD,              D_MIXED,        IN_SOFTMAX},

    [T_Q_A]              = {"attn_q_a",               D_Q_RANK,            D_EMBD},
    [T_Q_A_NORM]         = {"attn_q_a_norm",          D_ONE,               D_Q_RANK},
    [T_Q_B]              = {"attn_q_b",               D_Q_FROM_RANK,       D_Q_RANK},
    [T_KV_A]             = {"attn_kv_a_mqa",          D_RANK_ROTARY,       D_EMBD},
    [T_KV_A_NORM]        = {"attn_kv_a_norm",         D_ONE,               D_RANK},
    [T_K_B]              = {"attn_k_b",               D_RANK,              D_PLAIN,        .per_head = true},
    [T_V_B]              = {"attn_v_b",               D_VALUE,             D_RANK,         .per_head = true},
    [T_KV_B]             = {"attn_kv_b",              D_KV_UNSPLIT,        D_RANK},
    [T_INDEX_Q]          = {"indexer.attn_q_b",       D_INDEX_Q,           D_Q_RANK,       IN_INDEXED},
    [T_INDEX_K]          = {"indexer.attn_k",         D_INDEX_SIZE,        D_EMBD,         IN_INDEXED},
    [T_INDEX_K_NORM]     = {"indexer.k_norm",         D_ONE,               D_INDEX_SIZE,   IN_INDEXED},
    [T_INDEX_WEIGHTS]    = {"indexer.proj",           D_INDEX_HEADS,       D_EMBD,         IN_INDEXED},

    [T_DELTA_QKV]        = {"attn_qkv",               D_DELTA_QKV,         D_EMBD,         IN_LINEAR},
    [T_DELTA_GATE]       = {"attn_gate",              D_DELTA_VALUES,      D_EMBD,         IN_LINEAR},
    [T_DELTA_RATES]      = {"ssm_ba",                 D_DELTA_HEADS_TWICE, D_EMBD,         IN_LINEAR},
    [T_DELTA_BETA]       = {"ssm_beta",               D_DELTA_HEADS,       D_EMBD,         IN_LINEAR},
    [T_DELTA_ALPHA]      = {"ssm_alpha",              D_DELTA_HEADS,       D_EMBD,         IN_LINEAR},
    [T_DELTA_CONV]       = {"ssm_conv1d",             D_DELTA_QKV,         D_KERNEL,       IN_LINEAR, .keep_f32 = true},
    [T_DELTA_DECAY]      = {"ssm_a",                  D_ONE,               D_DELTA_HEADS,  IN_LINEAR, .ending = ""},
    [T_DELTA_BIAS]       = {"ssm_dt",                 D_ONE,               D_DELTA_HEADS,  IN_LINEAR, .ending = ".bias"},
    [T_DELTA_NORM]       = {"ssm_norm",               D_ONE,               D_DELTA_SIZE,   IN_LINEAR},
    [T_DELTA_OUT]        = {"ssm_out",                D_EMBD,              D_DELTA_VALUES, IN_LINEAR},

    [T_POST_ATTN_NORM]   = {"post_attention_norm",    D_ONE,               D_EMBD},
    [T_FFN_NORM]         = {"ffn_norm",               D_ONE,               D_EMBD},
    [T_GATE]             = {"ffn_gate",               D_FF,                D_EMBD,         IN_DENSE},
    [T_UP]               = {"ffn_up",                 D_FF,                D_EMBD,         IN_DENSE},
    [T_GATE_UP]          = {"ffn_up",                 D_FF_TWICE,          D_EMBD,         IN_DENSE},
    [T_DOWN]             = {"ffn_down",               D_EMBD,              D_FF,           IN_DENSE},
    [T_POST_FFN_NORM]    = {"post_ffw_norm",          D_ONE,               D_EMBD},

    [T_ROUTER]           = {"ffn_gate_inp",           D_EXPERTS,           D_EMBD,         IN_MOE, .keep_f32 = true},
    [T_SCORE_BIAS]       = {"exp_probs_b",            D_ONE,               D_EXPERTS,      IN_MOE, .ending = ".bias"},
    [T_EXP_GATE]         = {"ffn_gate_exps",          D_EXPERT_FF,         D_EMBD,         IN_MOE, .per_expert = true},
    [T_EXP_UP]           = {"ffn_up_exps",            D_EXPERT_FF,         D_EMBD,         IN_MOE, .per_expert = true},
    [T_EXP_DOWN]         = {"ffn_down_exps",          D_EMBD,              D_EXPERT_FF,    IN_MOE, .per_expert = true},
    [T_SHARED_GATE]      = {"ffn_gate_shexp",         D_SHARED_FF,         D_EMBD,         IN_MOE},
    [T_SHARED_UP]        = {"ffn_up_shexp",           D_SHARED_FF,         D_EMBD,         IN_MOE},
    [T_SHARED_DOWN]      = {"ffn_down_shexp",         D_EMBD,              D_SHARED_FF,    IN_MOE},
    [T_SHARED_WEIGHT]    = {"ffn_gate_inp_shexp",     D_ONE,               D_EMBD,         IN_MOE},

    [T_NEXT_JOIN]        = {"nextn.eh_proj",          D_EMBD,              D_EMBD_TWICE,   IN_PREDICTOR},
    [T_NEXT_TOKEN_NORM]  = {"nextn.enorm",            D_ONE,               D_EMBD,         IN_PREDICTOR},
    [T_NEXT_HIDDEN_NORM] = {"nextn.hnorm",            D_ONE,               D_EMBD,         IN_PREDICTOR},
    [T_NEXT_EMBEDDING]   = {"nextn.embed_tokens",     D_VOCAB,             D_EMBD,         IN_PREDICTOR},
    [T_NEXT_HEAD]        = {"nextn.shared_head_head", D_VOCAB,             D_EMBD,         IN_PREDICTOR},
    [T_NEXT_HEAD_NORM]   = {"nextn.shared_head_norm", D_ONE,               D_EMBD,         IN_PREDICTOR},
};
/* clang-format on */

static bool layer_has(enum presence presence, int layer, const struct hparams *hp)
{
    switch (presence) {
    case IN_SOFTMAX:
    case IN_LINEAR:
        return layer_is(hp, layer, LAYER_LINEAR) == (presence == IN_LINEAR);
    case IN_INDEXED:
        return !layer_is(hp, layer, LAYER_SHARES_INDEX);
    case IN_DENSE:
    case IN_MOE:
        return (!hp->experts || layer_is(hp, layer, LAYER_DENSE)) == (presence == IN_DENSE);
    case IN_PREDICTOR:
        return layer >= hp->layers;
    default:
        return true;
    }
}

/* A model has no tensor with a size of 0. */
bool role_is_at(enum role role, int layer, const struct hparams *hp)
{
    struct shape shape = role_shape(role, false, hp);
    if (role_in_layer(role) != (layer != NO_LAYER) || shape_size(&shape) == 0)
        return false;
    return layer == NO_LAYER || layer_has(role_traits[role].presence, layer, hp);
}

struct shape role_shape(enum role role, bool is_bias, const struct hparams *hp)
{
    const struct latent *latent = &hp->latent;
    const struct delta_net *delta = &hp->delta;
    int queries = hp->heads * hp->head_size, keys = hp->kv_heads * hp->head_size;
    bool wide_norms = hp->traits & WIDE_HEAD_NORMS;
    const int sizes[] = {
        [D_ONE] = 1,
        [D_EMBD] = hp->embd,
        [D_EMBD_TWICE] = 2 * hp->embd,
        [D_VOCAB] = hp->vocab,
        [D_CONTEXT] = hp->context,
        [D_ROPE_PAIRS] = hp->rope.dims / 2,
        [D_Q] = latent->query_rank           ? 0
                : hp->traits & GATED_QUERIES ? 2 * queries
                                             : queries,
        [D_KV] = keys,
        [D_QKV] = queries + 2 * keys,
        [D_MIXED] = hp->heads * hp->value_size,
        [D_Q_NORM] = wide_norms ? queries : hp->head_size,
        [D_K_NORM] = wide_norms ? keys : hp->head_size,
        [D_HEADS] = hp->heads,
        [D_Q_RANK] = latent->query_rank,
        [D_Q_FROM_RANK] = queries,
        [D_RANK] = latent->rank,
        [D_RANK_ROTARY] = latent->rank + latent->rotary,
        [D_PLAIN] = latent->unsplit ? 0 : latent->plain,
        [D_VALUE] = latent->unsplit ? 0 : hp->value_size,
        [D_KV_UNSPLIT] = latent->unsplit ? hp->heads * (latent->plain + hp->value_size) : 0,
        [D_INDEX_Q] = latent->index_heads * latent->index_size,
        [D_INDEX_SIZE] = latent->index_size,
        [D_INDEX_HEADS] = latent->index_heads,
        [D_DELTA_QKV] = (2 * delta->key_heads + delta->value_heads) * delta->size,
        [D_DELTA_VALUES] = delta->value_heads * delta->size,
        [D_DELTA_HEADS] = delta->value_heads,
        [D_DELTA_HEADS_TWICE] = 2 * delta->value_heads,
        [D_DELTA_SIZE] = delta->size,
        [D_KERNEL] = delta->kernel,
        [D_FF] = hp->ff,
        [D_FF_TWICE] = 2 * hp->ff,
        [D_EXPERTS] = hp->experts,
        [D_EXPERT_FF] = hp->expert_ff,
        [D_SHARED_FF] = hp->shared_ff,
    };
    const struct role_traits *traits = &role_traits[role];
    int rows = sizes[traits->rows], columns = sizes[traits->columns];
    int matrices = traits->per_expert ? hp->experts : traits->per_head ? hp->heads : 1;
    bool stacked = traits->per_expert || traits->per_head;
    if (traits->rows == D_ONE)
        return shape_of(1, columns, 1, 1);
    return is_bias ? shape_of(1 + stacked, rows, matrices, 1) : shape_of(2 + stacked, columns, rows, matrices);
}
