/* A model's hyperparameters, and the one table that names them in config.json and in GGUF. */
#ifndef INGOT_FORMATS_MODEL_HPARAMS_H
#define INGOT_FORMATS_MODEL_HPARAMS_H

#include "common/error.h"
#include "formats/model/rope.h"

#define MAX_LAYERS 512
#define MAX_EXPERTS 512
#define MAX_VOCABULARY (1 << 21)

struct hparams {
    int layers, context, embd, ff, vocab;
    int heads, kv_heads, head_size;
    int experts, experts_used, expert_ff, shared_ff; /* 0 where the model has none */
    bool normalize_routing;                          /* the chosen experts' weights are made to sum to 1 */
    float norm_epsilon;
    float attention_scale, embedding_scale, residual_scale, logit_divisor;
    int window; /* a sliding layer attends to this many positions, its own included */
    bool sliding[MAX_LAYERS];
    struct rope rope;
};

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
};

struct hparam_key {
    enum key_group group;
    const char *gguf;   /* after "<architecture>." */
    const char *config; /* alternative spellings */
    size_t offset;
    int limit; /* of an int; 0 marks a float */
    bool required;
};

extern const struct hparam_key hparam_keys[];
extern const int hparam_key_count;

/* Stores a value after checking its range. */
bool hparam_set(struct hparams *hp, const struct hparam_key *key, double value, struct error *err);
double hparam_get(const struct hparams *hp, const struct hparam_key *key);

/* Derives the values that were left at 0, and checks them all against each other. */
bool hparams_complete(struct hparams *hp, struct error *err);

#endif
