#include "formats/model/roles.h"

/* clang-format off */
const struct role_traits role_traits[ROLE_COUNT] = {
    /*                 GGUF name             rows         columns       per expert, F32 */
    [T_EMBEDDING]   = {"token_embd",         D_VOCAB,     D_EMBD},
    [T_POSITIONS]   = {"position_embd",      D_CONTEXT,   D_EMBD,       false, true},
    [T_OUTPUT_NORM] = {"output_norm",        D_ONE,       D_EMBD},
    [T_OUTPUT]      = {"output",             D_VOCAB,     D_EMBD},
    [T_ROPE_TABLE]  = {"rope_freqs",         D_ONE,       D_ROPE_PAIRS},
    [T_ROPE_SHORT]  = {"rope_factors_short", D_ONE,       D_ROPE_PAIRS},
    [T_ROPE_LONG]   = {"rope_factors_long",  D_ONE,       D_ROPE_PAIRS},
    [T_ATTN_NORM]   = {"attn_norm",          D_ONE,       D_EMBD},
    [T_Q]           = {"attn_q",             D_Q,         D_EMBD},
    [T_K]           = {"attn_k",             D_KV,        D_EMBD},
    [T_V]           = {"attn_v",             D_KV,        D_EMBD},
    [T_QKV]         = {"attn_qkv",           D_QKV,       D_EMBD},
    [T_Q_NORM]      = {"attn_q_norm",        D_ONE,       D_HEAD},
    [T_K_NORM]      = {"attn_k_norm",        D_ONE,       D_HEAD},
    [T_ATTN_OUT]    = {"attn_output",        D_EMBD,      D_Q},
    [T_FFN_NORM]    = {"ffn_norm",           D_ONE,       D_EMBD},
    [T_GATE]        = {"ffn_gate",           D_DENSE_FF,  D_EMBD},
    [T_UP]          = {"ffn_up",             D_DENSE_FF,  D_EMBD},
    [T_DOWN]        = {"ffn_down",           D_EMBD,      D_DENSE_FF},
    [T_ROUTER]      = {"ffn_gate_inp",       D_EXPERTS,   D_EMBD,       false, true},
    [T_EXP_GATE]    = {"ffn_gate_exps",      D_EXPERT_FF, D_EMBD,       true},
    [T_EXP_UP]      = {"ffn_up_exps",        D_EXPERT_FF, D_EMBD,       true},
    [T_EXP_DOWN]    = {"ffn_down_exps",      D_EMBD,      D_EXPERT_FF,  true},
    [T_SHARED_GATE] = {"ffn_gate_shexp",     D_SHARED_FF, D_EMBD},
    [T_SHARED_UP]   = {"ffn_up_shexp",       D_SHARED_FF, D_EMBD},
    [T_SHARED_DOWN] = {"ffn_down_shexp",     D_EMBD,      D_SHARED_FF},
};
/* clang-format on */

struct shape role_shape(enum role role, bool is_bias, const struct hparams *hp)
{
    const int sizes[] = {
        [D_ONE] = 1,
        [D_EMBD] = hp->embd,
        [D_VOCAB] = hp->vocab,
        [D_CONTEXT] = hp->context,
        [D_Q] = hp->heads * hp->head_size,
        [D_KV] = hp->kv_heads * hp->head_size,
        [D_QKV] = (hp->heads + 2 * hp->kv_heads) * hp->head_size,
        [D_HEAD] = hp->head_size,
        [D_ROPE_PAIRS] = hp->rope.dims / 2,
        [D_DENSE_FF] = hp->experts ? 0 : hp->ff,
        [D_EXPERTS] = hp->experts,
        [D_EXPERT_FF] = hp->expert_ff,
        [D_SHARED_FF] = hp->shared_ff,
    };
    const struct role_traits *traits = &role_traits[role];
    int rows = sizes[traits->rows], columns = sizes[traits->columns];
    if (traits->rows == D_ONE)
        return shape_of(1, columns, 1, 1);
    if (is_bias)
        return shape_of(1, rows, 1, 1);
    return traits->per_expert ? shape_of(3, columns, rows, hp->experts) : shape_of(2, columns, rows, 1);
}
