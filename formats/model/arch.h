/* Architectures as data. Readers, writers and the engine all work from these tables. */
#ifndef INGOT_FORMATS_MODEL_ARCH_H
#define INGOT_FORMATS_MODEL_ARCH_H

#include "formats/model/roles.h"

enum spec_flags {
    OPTIONAL = 1 << 0,
    BIAS = 1 << 1,
    ATTENTION_BIAS = 1 << 2, /* has a bias if the config's attention_bias says so */
    MLP_BIAS = 1 << 3,       /* likewise, by mlp_bias */
    TRANSPOSED = 1 << 4,     /* checkpoints hold the transpose */
    FIRST_HALF = 1 << 5,     /* of the rows of `fused` */
    SECOND_HALF = 1 << 6,
};

/* Names are as checkpoints have them, after the layer's prefix and without ".weight", with alternatives. */
struct tensor_spec {
    enum role role;   /* T_UNKNOWN ends a list */
    const char *name; /* "{e}" stands for the expert's number; NULL if checkpoints never hold it by itself */
    unsigned flags;
    const char *fused; /* a tensor that holds all the experts, or this one and its partner */
};

enum rotary_pairs {
    PAIRS_NONE,
    PAIRS_HALVES,   /* channel i pairs with i + half a head */
    PAIRS_ADJACENT, /* in GGUF; checkpoints have halves, so their Q and K rows are permuted */
};

enum activation { ACTIVATION_SILU, ACTIVATION_GELU };

enum window_rule {
    WINDOW_NEVER,
    WINDOW_IF_SET,      /* every layer slides if the config has a sliding_window */
    WINDOW_IF_ENABLED,  /* the same, given use_sliding_window */
    WINDOW_LATE_LAYERS, /* given use_sliding_window: by layer_types, or from max_window_layers on */
};

/* A transformers class that converts to an architecture. */
struct checkpoint_class {
    const char *name, *model_type;
    unsigned absent_keys; /* key groups of the architecture that this class does not have */
    enum window_rule window;
    const char *defaults; /* JSON: what the class assumes for a field that config.json leaves out */
};

/* The names under which servers load packed experts, after a layer's prefix: EXPERTS.NUMBER.MATRIX. */
struct served_names {
    const char *router, *experts, *matrices[3];
};

extern const struct served_names served_as_mlp, served_as_sparse_moe;

/* The matrices whose `.scale` tensor, NVFP4's global factor, llama.cpp applies. It loads the others' and ignores them.
 */
enum scaled_matrices { SCALED_ATTENTION = 1 << 0, SCALED_FFN = 1 << 1, SCALED_EXPERTS = 1 << 2 };

struct arch {
    const char *name; /* general.architecture */
    unsigned keys;    /* enum key_group */
    enum activation activation;
    enum rotary_pairs pairs;
    bool rope_tables;                  /* llama.cpp reads frequency tables for it */
    bool square_query;                 /* llama.cpp needs heads * head size to be the embedding width */
    unsigned scaled;                   /* enum scaled_matrices */
    const struct served_names *served; /* NULL if no server loads it packed */

    const char *model_prefix; /* starts every checkpoint name but the head's; files may leave it out */
    const char *layer_prefix; /* then this and the layer's number */
    const char *ignored;      /* endings of checkpoint names that are buffers, not weights */
    const char *fixed;        /* JSON: config fields that, if set, must have these values */
    const struct tensor_spec *tensors[8];
    struct checkpoint_class classes[4];
};

/* Writes JSON without escaping its quotes. */
#define JSON(...) #__VA_ARGS__

/* The checkpoint naming and the key groups of every descendant of Llama. */
#define LLAMA_NAMING .model_prefix = "model.", .layer_prefix = "layers.", .ignored = "rotary_emb.inv_freq"
#define LLAMA_KEYS (KEYS_COMMON | KEYS_RMS_NORM | KEYS_GROUPED_HEADS)

/* Ends with NULL. */
extern const struct arch *const architectures[];

/* Lists that several architectures share. */
extern const struct tensor_spec decoder_tensors[], llama_attention[], gated_ffn[], expert_ffn[], rope_tensors[];

/* The first spec with this role, which the architecture must have. */
const struct tensor_spec *arch_spec(const struct arch *arch, enum role role);

bool arch_applies_scale(const struct arch *arch, enum role role);

/* Calls `visit` for each tensor that a model of these sizes can have: those outside the layers, then layer by layer. */
bool arch_each_tensor(const struct arch *arch, const struct hparams *hp,
                      bool (*visit)(void *context, const struct tensor_spec *spec, int layer, struct error *err),
                      void *context, struct error *err);

#endif
