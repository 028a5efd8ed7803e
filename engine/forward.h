/* The layer-major forward pass. A wave of equally long chunks goes through one layer before the next, so each weight
 * is read once a wave, every expert gets a large batch, and memory holds activations and no matrix. */
#ifndef INGOT_ENGINE_FORWARD_H
#define INGOT_ENGINE_FORWARD_H

#include "engine/backend.h"

/* Scratch space. Any number of passes may share one engine, a step at a time. */
struct engine {
    struct backend *backend;
    struct buffer normed, wide, mixed, heads, update, expert_sum;
    struct operand input, inner, part;
};

/* Takes over the backend. */
struct engine engine_open(struct backend *backend);
void engine_close(struct engine *engine);

/* These give scratch space back. It is taken again when it is needed. */
void engine_release(struct engine *engine);
void operand_release(struct backend *backend, struct operand *operand);

/* Memory for each token of a wave: in the engine, and in each pass. */
int64_t engine_bytes_per_token(const struct model *model);
int64_t pass_bytes_per_token(const struct hparams *hp);

/* The positions of every chunk that a pass still carries. */
struct positions {
    int64_t first, count;
};

/* Latent attention either expands the latent into every head's keys and values, or absorbs those matrices into the
 * queries and the results. The two are equal but for rounding. */
enum latent_form { LATENT_CHEAPER, LATENT_EXPANDED, LATENT_ABSORBED };

/* Self-extend, as llama.cpp does it: the text goes in blocks of `width`, and once a block is done its positions are
 * divided by `group`. A group below 2 is none. */
struct self_extend {
    int group, width;
};

struct pass;

/* Stands between a pass and its backend's `multiply`, which it calls itself, perhaps with other weights. The products
 * of one call share their operand. A matrix may come in several products, and one of them has `first_row` 0. */
struct observer {
    bool (*multiply)(struct observer *observer, struct pass *pass, struct operand *input, struct product *products,
                     int count, struct error *err);
};

/* One model's way through a wave. */
struct pass {
    struct engine *engine;
    const struct model *model;
    enum arithmetic arithmetic;
    int64_t length, chunks;
    struct positions live;
    struct matrix hidden; /* the residual stream: the live positions of chunk 0, then of chunk 1... */
    enum latent_form latent_form;
    struct observer *observer;    /* may be NULL; with one, latent attention takes the form that llama.cpp runs */
    struct matrix rope_tables[2]; /* the second is for sliding layers, if they have their own */
    struct self_extend extend;    /* with it, the second table moves the keys of a block that is done */
    struct key_mask chosen_keys;  /* by the last indexer */
    struct buffer hidden_memory, rope_memory[2];
    struct operand head_input;
};

/* For chunks of `length` tokens. */
bool pass_open(struct pass *pass, struct engine *engine, const struct model *model, enum arithmetic arithmetic,
               int64_t length, struct error *err);
void pass_close(struct pass *pass);

/* For a pass that was just opened. */
bool pass_self_extend(struct pass *pass, struct self_extend extend, struct error *err);

/* Starts a wave of `chunks` chunks. */
bool pass_embed(struct pass *pass, const int32_t *tokens, int64_t chunks, struct error *err);

/* A layer's two halves. Attention needs every position, and leaves only the `kept` ones, so the last layer
 * computes no more than is scored. */
bool pass_attention(struct pass *pass, int layer, struct positions kept, struct error *err);
bool pass_ffn(struct pass *pass, int layer, struct error *err);

/* Applies the final norm. After it, logits can be asked for. */
bool pass_finish(struct pass *pass, struct error *err);

/* In place of all the steps above: takes `count` finished positions from row `first` of `states` on. */
bool pass_restore(struct pass *pass, const struct view *states, int64_t first, int64_t count, struct error *err);

/* The logits of tokens from `first_token` on, before they are divided by the model's logit divisor. */
bool pass_logits(struct pass *pass, int64_t first_token, struct matrix out, struct error *err);

#endif
