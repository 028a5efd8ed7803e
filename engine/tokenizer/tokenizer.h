/* Text to token ids, exactly as llama.cpp does it. */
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
    int64_t enough; /* unless 0, encoding may stop at any word once there are this many */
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
    int32_t *specials; /* cut out of the text before anything else, longest first */
    int special_count;
    bool strips_after_special;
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

/* User-defined tokens are recognized in a text; the spelling of a control token is ordinary text. */
bool tokenizer_open(struct tokenizer *tokenizer, const struct meta *meta, struct error *err);

/* From now on control tokens and the unknown token are recognized too. `meta` is the one it was opened on. */
void tokenizer_parse_special(struct tokenizer *tokenizer, const struct meta *meta);

/* Appends the ids of any bytes, without BOS or EOS. The caller frees `tokens->ids`. */
bool tokenizer_encode(const struct tokenizer *tokenizer, struct span text, struct token_list *tokens,
                      struct error *err);

void tokenizer_close(struct tokenizer *tokenizer);

#endif
