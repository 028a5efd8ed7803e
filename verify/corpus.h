/* A text for evaluation or calibration, cut into chunks as llama-perplexity cuts it. */
#ifndef INGOT_VERIFY_CORPUS_H
#define INGOT_VERIFY_CORPUS_H

#include "engine/forward.h"

#define MIN_CONTEXT 4
#define MAX_CONTEXT (1 << 20)

struct corpus_options {
    const char *path;
    bool binary; /* a trailing newline is kept */
    int context;
    int max_chunks;     /* 0 for all */
    int first_chunk;    /* this many are skipped; `max_chunks` counts from there */
    bool parse_special; /* control tokens that the text spells become those tokens */
    bool calibration;   /* the path is read as verify/calibration_text.h says, not byte for byte */
};

struct corpus {
    int32_t *tokens; /* chunk after chunk, each starting with BOS if the model adds one */
    int64_t length, chunks;
};

bool corpus_load(struct corpus *corpus, const struct corpus_options *options, const struct model *model,
                 struct error *err);

/* The second half of a chunk, without the last position, which has nothing to predict. */
static inline struct positions corpus_scored(const struct corpus *corpus)
{
    return (struct positions){corpus->length / 2, corpus->length - corpus->length / 2 - 1};
}

void corpus_free(struct corpus *corpus);

#endif
