/* Text to token ids, exactly as llama.cpp does it with parsing of control tokens off. */
#ifndef INGOT_ENGINE_TOKENIZER_TOKENIZER_H
#define INGOT_ENGINE_TOKENIZER_TOKENIZER_H

#include "common/map.h"
#include "common/regex.h"
#include "formats/meta.h"
#include "formats/model/pretokenizer.h"

#define NO_TOKEN (-1)

struct token_list {
    int32_t *ids;
    int64_t count;
};

struct merge {
    int32_t pair[2], result;
};

/* It borrows the strings of the metadata it was opened on. */
struct tokenizer {
    struct span *tokens;
    int size;
    struct map ids;
    int32_t byte_ids[256];
    int32_t *user_defined; /* cut out of the text before anything else, longest first */
    int user_defined_count;
    bool strips_after_user_defined;
    bool add_bos;
    int32_t bos;

    /* byte-level BPE */
    const struct pretokenizer *pretokenizer;
    struct regex splits[MAX_SPLITS];
    struct merge *merges; /* by rank */
    struct map ranks;     /* by pair */

    /* SentencePiece, if `scores` is set */
    const struct meta_entry *scores;
    bool add_space_prefix;
    bool words_are_separate; /* no token reaches from a word into the space after it */
};

bool tokenizer_open(struct tokenizer *tokenizer, const struct meta *meta, struct error *err);

/* Appends the ids of any bytes, without BOS or EOS. The caller frees `tokens->ids`. */
bool tokenizer_encode(const struct tokenizer *tokenizer, struct span text, struct token_list *tokens,
                      struct error *err);

void tokenizer_close(struct tokenizer *tokenizer);

#endif
