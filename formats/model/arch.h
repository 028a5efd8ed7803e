/* Architectures as data. Readers, writers and the engine all work from these tables. */
#ifndef INGOT_FORMATS_MODEL_ARCH_H
#define INGOT_FORMATS_MODEL_ARCH_H

#include "formats/model/roles.h"

enum spec_flags {
    OPTIONAL = 1 << 0,
    BIAS = 1 << 1,
    ATTENTION_BIAS = 1 << 2, /* has a bias if the config's attention_bias says so */
    MLP_BIAS = 1 << 3,       /* likewise, by mlp_bias */
    OPTIONAL_BIAS = 1 << 4,
    TRANSPOSED = 1 << 5,      /* checkpoints hold the transpose, unless it is packed */
    PLUS_ONE = 1 << 6,        /* GGUF holds the checkpoint's value plus 1 */
    MINUS_EXP = 1 << 7,       /* or minus its exponential */
    VALUE_HEAD_ROWS = 1 << 8, /* its last rows, or its columns, follow the value heads of linear attention */
    VALUE_HEAD_COLUMNS = 1 << 9,
    BESIDE_LAYERS = 1 << 10, /* all predictors share it, and its name has no layer */
};

#define ANY_BIAS (BIAS | ATTENTION_BIAS | MLP_BIAS | OPTIONAL_BIAS)

/* The rows of a fused tensor that a role takes. See reshape.c. */
enum cut {
    CUT_NONE,
    CUT_FIRST_HALF,
    CUT_SECOND_HALF,
    CUT_EVEN_ROWS,
    CUT_ODD_ROWS,
    CUT_LATENT_KEYS,
    CUT_LATENT_VALUES,
    CUT_DELTA_QKV,
    CUT_DELTA_GATE,
};

/* Names are as checkpoints have them, after the layer's prefix and without ".weight", with alternatives. */
struct tensor_spec {
    enum role role;   /* T_UNKNOWN ends a list */
    const char *name; /* "{e}" stands for the expert's number; NULL if checkpoints never hold it by itself */
    unsigned flags;
    const char *fused; /* a tensor that holds all the experts, or this one and its partner */
    enum cut cut;
    const char *when; /* it exists only if this field of the config is true */
};

enum rotary_pairs {
    PAIRS_NONE,
    PAIRS_HALVES,   /* channel i pairs with i + half a head */
    PAIRS_ADJACENT, /* in GGUF; most checkpoints have halves, so their Q and K rows are permuted */
};

/* How llama.cpp routes. */
enum routing_rule {
    ROUTING_NORMALIZED, /* softmax, and the chosen weights are made to sum to 1 */
    ROUTING_UNNORMALIZED,
    ROUTING_NORMALIZED_BY_KEY, /* a key gives the gating function */
    ROUTING_BY_KEYS,
};

/* What llama.cpp wants of an architecture's files, or assumes about them. */
enum quirk {
    SQUARE_QUERY = 1 << 0, /* heads * head size is the embedding width */
    SQUARE_KEY = 1 << 1,   /* and so for the keys */
    NEEDS_HEAD = 1 << 2,   /* a tied head is stored again */
    NO_HEAD = 1 << 3,      /* the head is always tied */
    LOADS_PREDICTORS = 1 << 4,
    SIGMOID_BY_DEFAULT = 1 << 5,
    SHARES_INDEXERS = 1 << 6,
    ROPE_SECTIONS = 1 << 7,
    NAMED_PHI3 = 1 << 8,             /* the name decides how a SentencePiece vocabulary is applied */
    NO_LOG_MULTIPLIER = 1 << 9,      /* YaRN's amplitude alone sets the scale of latent attention */
    PUBLISHED_UNTRUNCATED = 1 << 10, /* the published models have YaRN's `truncate: false`, which it ignores */
};

enum window_rule {
    WINDOW_NEVER,
    WINDOW_IF_SET,      /* every layer slides if the config has a sliding_window */
    WINDOW_IF_ENABLED,  /* the same, given use_sliding_window */
    WINDOW_LATE_LAYERS, /* given use_sliding_window: by layer_types, or from max_window_layers on */
    WINDOW_PERIODIC,    /* by layer_types, or by the architecture's period */
};

/* A transformers class that converts to an architecture. */
struct checkpoint_class {
    const char *name, *model_type; /* the second has alternatives */
    unsigned absent_keys;          /* key groups of the architecture that this class does not have */
    enum window_rule window;
    const char *defaults; /* JSON: what the class assumes for a field that config.json leaves out */
    const char *fixed;    /* as the architecture's */
};

/* The names under which servers load packed experts, after a layer's prefix: EXPERTS.NUMBER.MATRIX. */
struct served_names {
    const char *router, *experts, *matrices[3];
};

extern const struct served_names served_as_mlp, served_as_sparse_moe;

/* The matrices whose `.scale` tensor, NVFP4's global factor, llama.cpp applies. It loads the others' and ignores them.
 */
enum scaled_matrices { SCALED_ATTENTION = 1 << 0, SCALED_FFN = 1 << 1, SCALED_EXPERTS = 1 << 2 };

/* Where scales on a matrix's columns can be undone without changing what the model computes. */
enum fold_kind {
    FOLD_MIXER_NORM = 1 << 0,
    FOLD_FFN_NORM = 1 << 1,
    FOLD_INNER_NORM = 1 << 2, /* of low-rank queries, or of linear attention's result */
    FOLD_VALUES = 1 << 3,     /* in the rows of V; a model that clips V loses this one */
    FOLD_UP = 1 << 4,         /* in the rows of `up`, if the FFN is gated and linear in them */
};

#define UNGATED_FOLDS (FOLD_MIXER_NORM | FOLD_FFN_NORM | FOLD_VALUES)
#define LLAMA_FOLDS (UNGATED_FOLDS | FOLD_UP)

struct arch {
    const char *name; /* general.architecture */
    unsigned keys;    /* enum key_group */
    unsigned traits;  /* enum trait */
    unsigned quirks;  /* enum quirk */
    unsigned folds;   /* enum fold_kind */
    enum activation activation;
    enum rotary_pairs pairs;
    enum routing_rule routing;
    int period; /* if not 0, llama.cpp gives all layers but every so many a window, or linear attention */

    /* If not 0, the config sets the attention scale, but llama.cpp takes it from the head size or, in a model of this
     * depth, from the width over the heads. */
    int narrow_scale_layers;
    unsigned scaled;                   /* enum scaled_matrices */
    const struct served_names *served; /* NULL if no server loads it packed */

    const char *model_prefix;     /* starts every checkpoint name but the head's; files may leave it out */
    const char *layer_prefix;     /* then this and the layer's number */
    const char *predictor_prefix; /* if set, predictors have this in place of the first, and count from 0 */
    const char *ignored;          /* endings of checkpoint names that are buffers, not weights */
    const char *fixed;            /* JSON: config fields that, if set, must have these values */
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
extern const struct tensor_spec decoder_tensors[], post_norm_decoder_tensors[], llama_attention[], normed_attention[],
    gated_ffn[], expert_ffn[], deepseek_experts[], gated_shared_expert[], predictor_tensors[], rope_tensors[];

/* The class defaults that go with `deepseek_experts`, from V3 on. */
#define BIASED_SIGMOID JSON("scoring_func" : "sigmoid", "norm_topk_prob" : true, "has_score_bias" : true)

/* NULL if the architecture has no such role. */
const struct tensor_spec *arch_spec(const struct arch *arch, enum role role);

/* The tensors into which a GGUF moves the part of the attention scale that it cannot state; or T_UNKNOWN. */
enum role arch_query_scale_role(const struct arch *arch);

bool arch_applies_scale(const struct arch *arch, enum role role);

/* Calls `visit` for each tensor that a model of these sizes can have: those outside the layers, then layer by layer. */
bool arch_each_tensor(const struct arch *arch, const struct hparams *hp,
                      bool (*visit)(void *context, const struct tensor_spec *spec, int layer, struct error *err),
                      void *context, struct error *err);

#endif
