/* A vocabulary while it is being imported, and the steps that fill it. */
#ifndef INGOT_CONVERTERS_VOCAB_VOCAB_H
#define INGOT_CONVERTERS_VOCAB_VOCAB_H

#include "converters/vocab/import.h"

#define ADDED_TOKEN_SCORE (-1000.0F)

struct token {
    char *text; /* NULL for an id with no token */
    size_t size;
    enum token_type type;
    float score;
};

struct vocab {
    const char *folder;
    const struct read_options *options;
    struct meta *meta;
    const json_t *config, *generation;
    json_t *tokenizer, *tokenizer_config; /* either may be NULL */

    bool sentencepiece, add_space_prefix;
    struct token *tokens; /* one for each embedding row */
    int size;
    struct map ids; /* by text, once the list is final */

    struct text surplus; /* the first tokens that have no embedding row */
    int surplus_count;
};

/* Sets a token, replacing any that had its id. */
void vocab_set(struct vocab *vocab, int64_t id, struct span text, enum token_type type, float score);

bool vocab_read_byte_level(struct vocab *vocab, struct error *err);
bool vocab_read_tiktoken(struct vocab *vocab, const char *path, struct error *err);
bool vocab_read_sentencepiece_json(struct vocab *vocab, struct error *err);
bool vocab_read_sentencepiece_model(struct vocab *vocab, const char *path, struct error *err);

/* The first step of this type in a tokenizer.json pipeline, looking inside sequences; or NULL. */
const json_t *pipeline_find(const json_t *step, const char *type);

/* Sets `tokenizer.ggml.pre`. */
bool vocab_choose_pretokenizer(struct vocab *vocab, struct error *err);

/* Sets the special ids and whether they are added. */
bool vocab_read_special(struct vocab *vocab, struct error *err);

bool vocab_read_chat_templates(struct vocab *vocab, struct error *err);

#endif
