/* A model's hyperparameters, and the one table that names them in config.json and in GGUF. */
#ifndef INGOT_FORMATS_MODEL_HPARAMS_H
#define INGOT_FORMATS_MODEL_HPARAMS_H

#include "common/error.h"
#include "formats/model/rope.h"

#define MAX_LAYERS 512
#define MAX_EXPERTS 512
#define MAX_VOCABULARY (1 << 21)
#define MAX_ATTENTION_WIDTH 1024 /* of a head, or of a latent with its rotary part */
#define MAX_STATE_SIZE 256       /* of a head of linear attention */

enum activation {
    ACTIVATION_SILU,
    ACTIVATION_GELU, /* by tanh */
    ACTIVATION_EXACT_GELU,
    ACTIVATION_CLAMPED_SWIGLU, /* gpt-oss's */
    ACTIVATION_SIGMOID,
};

/* The numbers are GGUF's. */
enum gating { GATING_SOFTMAX = 1, GATING_SIGMOID = 2 };

/* What an architecture always does. */
enum trait {
    WIDE_HEAD_NORMS = 1 << 0,   /* the norms of Q and K span all heads */
    GATED_QUERIES = 1 << 1,     /* Q holds a query and an output gate for each head */
    PARTIAL_ROTARY = 1 << 2,    /* may turn only the start of a head */
    LOCAL_ROPE = 1 << 3,        /* sliding layers have an unscaled rope of their own */
    ROOT_EMBEDDING = 1 << 4,    /* embeddings are multiplied by the root of the width */
    TILED_VALUE_HEADS = 1 << 5, /* in linear attention, value head h reads key head h % keys, not h / (values / keys) */
    HALVED_INDEX_PAIRS = 1 << 6, /* the indexer's rotary pairs are half its rotary part apart */
};

enum layer_kind {
    LAYER_SLIDING = 1 << 0,
    LAYER_LINEAR = 1 << 1,       /* has linear attention */
    LAYER_DENSE = 1 << 2,        /* has no experts */
    LAYER_SHARES_INDEX = 1 << 3, /* attends to the keys that the last indexer chose */
};

struct router {
    enum gating gating;
    bool normalize; /* the chosen experts' weights are made to sum to 1 */
    float scale;    /* and are then multiplied by this */
    int groups, groups_used;
    bool groups_by_best; /* a group is worth its best expert, not its best two */
};

/* Multi-head latent attention. A head of Q or K is `plain` channels and then `rotary` ones. */
struct latent {
    int rank, query_rank, plain, rotary;    /* no rank, no latent attention */
    float epsilon;                          /* of its two norms */
    bool halved_pairs;                      /* the checkpoint keeps rotary pairs apart */
    bool unsplit;                           /* an early GGUF, with one matrix for keys and values */
    int index_heads, index_size, index_top; /* with an indexer, a query attends to only `index_top` keys */
};

/* Linear attention by the gated delta rule. */
struct delta_net {
    int key_heads, value_heads, size, kernel;
};

struct hparams {
    int layers, context, embd, ff, vocab;
    int predictors; /* multi-token prediction layers, which follow the others and are never run */
    int heads, kv_heads, head_size, value_size;
    int experts, experts_used, expert_ff, shared_experts, shared_ff; /* 0 where the model has none */
    unsigned traits;
    enum activation activation;
    float norm_epsilon;
    float attention_scale, embedding_scale, residual_scale, logit_divisor;
    float attention_cap, logit_cap, qkv_limit, alibi; /* 0 where the model has none */
    int window; /* a sliding layer attends to this many positions, its own included */
    uint8_t kinds[MAX_LAYERS];
    struct router router;
    struct latent latent;
    struct delta_net delta;
    struct rope rope, local_rope;
};

static inline int hparams_all_layers(const struct hparams *hp)
{
    return hp->layers + hp->predictors;
}

static inline bool layer_is(const struct hparams *hp, int layer, enum layer_kind kind)
{
    return hp->kinds[layer] & kind;
}

/* Gives the kind to all layers but every `period`th. */
void hparams_set_period(struct hparams *hp, enum layer_kind kind, int period);

/* The period that does so, or 0 if there is none. */
int hparams_find_period(const struct hparams *hp, enum layer_kind kind);

/* An architecture lists the groups of keys that it has. */
enum key_group {
    KEYS_COMMON = 1 << 0,
    KEYS_RMS_NORM = 1 << 1,
    KEYS_LAYER_NORM = 1 << 2,
    KEYS_GROUPED_HEADS = 1 << 3,
    KEYS_EXPERTS = 1 << 4,
    KEYS_EXPERT_WIDTH = 1 << 5,
    KEYS_SHARED_EXPERT = 1 << 6,
    KEYS_MULTIPLIERS = 1 << 7,
    KEYS_ROUTER = 1 << 8, /* and leading dense layers */
    KEYS_LATENT = 1 << 9,
    KEYS_INDEXER = 1 << 10,
    KEYS_DELTA_NET = 1 << 11,
    KEYS_ALIBI = 1 << 12,
    KEYS_SOFT_CAPS = 1 << 13,
    KEYS_LOGIT_CAP = 1 << 14,
};

enum key_need { KEY_OPTIONAL, KEY_REQUIRED, KEY_WRITTEN /* optional, but llama.cpp wants even a 0 */ };

struct hparam_key {
    enum key_group group;
    const char *gguf;   /* after "<architecture>."; NULL if GGUF has no such key */
    const char *config; /* alternative spellings; likewise */
    size_t offset;
    int limit; /* of an int; 0 marks a float */
    enum key_need need;
};

extern const struct hparam_key hparam_keys[];
extern const int hparam_key_count;

/* Stores a value after checking its range. */
bool hparam_set(struct hparams *hp, const struct hparam_key *key, double value, struct error *err);
double hparam_get(const struct hparams *hp, const struct hparam_key *key);

/* Derives the values that were left at 0, and checks them all against each other. */
bool hparams_complete(struct hparams *hp, struct error *err);

#endif
