/* What a tensor does in the model. Code asks for roles; only the tables know names. */
#ifndef INGOT_FORMATS_MODEL_ROLES_H
#define INGOT_FORMATS_MODEL_ROLES_H

#include "formats/model/hparams.h"
#include "formats/store.h"

/* clang-format off */
enum role {
    T_UNKNOWN, /* in a GGUF that is only being copied */
    T_EMBEDDING, T_POSITIONS, T_OUTPUT_NORM, T_OUTPUT, T_ROPE_TABLE, T_ROPE_SHORT, T_ROPE_LONG,
    /* those below are in every layer */
    T_ATTN_NORM, T_Q, T_K, T_V, T_QKV, T_Q_NORM, T_K_NORM, T_ATTN_OUT,
    T_FFN_NORM, T_GATE, T_UP, T_DOWN,
    T_ROUTER, T_EXP_GATE, T_EXP_UP, T_EXP_DOWN, T_SHARED_GATE, T_SHARED_UP, T_SHARED_DOWN,
    ROLE_COUNT,
};

enum dimension {
    D_ONE, D_EMBD, D_VOCAB, D_CONTEXT, D_Q, D_KV, D_QKV, D_HEAD, D_ROPE_PAIRS,
    D_DENSE_FF, D_EXPERTS, D_EXPERT_FF, D_SHARED_FF,
};
/* clang-format on */

#define NO_LAYER (-1)

struct role_traits {
    const char *name; /* in GGUF, without "blk.N." and ".weight" */
    enum dimension rows, columns;
    bool per_expert;
    bool keep_f32; /* a matrix that is never narrowed or quantized */
};

extern const struct role_traits role_traits[ROLE_COUNT];

static inline bool role_in_layer(enum role role)
{
    return role >= T_ATTN_NORM;
}

/* A size of 0 means that the model has no such tensor: a dense FFN where it has experts, for one. */
struct shape role_shape(enum role role, bool is_bias, const struct hparams *hp);

#endif
