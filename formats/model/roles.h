/* What a tensor does in the model. Code asks for roles; only the tables know names. */
#ifndef INGOT_FORMATS_MODEL_ROLES_H
#define INGOT_FORMATS_MODEL_ROLES_H

#include "formats/model/hparams.h"
#include "formats/store.h"

/* clang-format off */
enum role {
    T_UNKNOWN, /* in a GGUF that is only being copied */
    T_EMBEDDING, T_POSITIONS, T_OUTPUT_NORM, T_OUTPUT, T_ROPE_TABLE, T_ROPE_SHORT, T_ROPE_LONG,
    /* those below are in layers */
    T_ATTN_NORM, T_Q, T_K, T_V, T_QKV, T_Q_NORM, T_K_NORM, T_SINKS, T_ATTN_OUT,
    T_Q_A, T_Q_A_NORM, T_Q_B, T_KV_A, T_KV_A_NORM, T_K_B, T_V_B, T_KV_B,
    T_INDEX_Q, T_INDEX_K, T_INDEX_K_NORM, T_INDEX_WEIGHTS,
    T_DELTA_QKV, T_DELTA_GATE, T_DELTA_RATES, T_DELTA_BETA, T_DELTA_ALPHA, T_DELTA_CONV, T_DELTA_DECAY, T_DELTA_BIAS,
    T_DELTA_NORM, T_DELTA_OUT,
    T_POST_ATTN_NORM, /* of the mixer's output if there is an FFN norm too, and otherwise in its place */
    T_FFN_NORM, T_GATE, T_UP, T_GATE_UP, T_DOWN, T_POST_FFN_NORM,
    T_ROUTER, T_SCORE_BIAS, T_EXP_GATE, T_EXP_UP, T_EXP_DOWN, T_SHARED_GATE, T_SHARED_UP, T_SHARED_DOWN, T_SHARED_WEIGHT,
    T_NEXT_JOIN, T_NEXT_TOKEN_NORM, T_NEXT_HIDDEN_NORM, T_NEXT_EMBEDDING, T_NEXT_HEAD, T_NEXT_HEAD_NORM,
    ROLE_COUNT,
};

enum dimension {
    D_ONE, D_EMBD, D_EMBD_TWICE, D_VOCAB, D_CONTEXT, D_ROPE_PAIRS,
    D_Q, D_KV, D_QKV, D_MIXED, D_Q_NORM, D_K_NORM, D_HEADS,
    D_Q_RANK, D_Q_FROM_RANK, D_RANK, D_RANK_ROTARY, D_PLAIN, D_VALUE, D_KV_UNSPLIT, D_INDEX_Q, D_INDEX_SIZE, D_INDEX_HEADS,
    D_DELTA_QKV, D_DELTA_VALUES, D_DELTA_HEADS, D_DELTA_HEADS_TWICE, D_DELTA_SIZE, D_KERNEL,
    D_FF, D_FF_TWICE, D_EXPERTS, D_EXPERT_FF, D_SHARED_FF,
};
/* clang-format on */

#define NO_LAYER (-1)

/* The layers that have a role. */
enum presence { IN_ALL, IN_SOFTMAX, IN_INDEXED, IN_LINEAR, IN_DENSE, IN_MOE, IN_PREDICTOR };

struct role_traits {
    const char *name; /* in GGUF, without "blk.N." and the ending */
    enum dimension rows, columns;
    enum presence presence;
    bool per_expert, per_head; /* a stack of matrices */
    bool keep_f32;             /* a matrix that is never narrowed or quantized */
    const char *ending;        /* if it is not ".weight" */
};

extern const struct role_traits role_traits[ROLE_COUNT];

static inline bool role_in_layer(enum role role)
{
    return role >= T_ATTN_NORM;
}

static inline bool role_in_ffn(enum role role)
{
    return role >= T_FFN_NORM && role <= T_SHARED_WEIGHT;
}

/* Whether it is the matrix that gives a mixer's or an FFN's result. */
static inline bool role_ends_half(enum role role)
{
    return role == T_ATTN_OUT || role == T_DELTA_OUT || role == T_DOWN || role == T_EXP_DOWN || role == T_SHARED_DOWN;
}

/* Whether a layer of this model, or NO_LAYER, can have the role. */
bool role_is_at(enum role role, int layer, const struct hparams *hp);

struct shape role_shape(enum role role, bool is_bias, const struct hparams *hp);

#endif
