/* A text for evaluation or calibration, cut into chunks as llama-perplexity cuts it. */
#ifndef INGOT_VERIFY_CORPUS_H
#define INGOT_VERIFY_CORPUS_H

#include "common/share.h"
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
    int64_t first_chunk; /* of a share: where it lies in the whole */
    int64_t scored;      /* if not 0, only this many positions of a chunk are scored */
};

/* The last is both of the others. */
bool corpus_read_text(const struct corpus_options *options, struct text *text, struct error *err);
bool corpus_cut(struct corpus *corpus, const struct corpus_options *options, struct span text,
                const struct model *model, struct error *err);
bool corpus_load(struct corpus *corpus, const struct corpus_options *options, const struct model *model,
                 struct error *err);

/* For tokens that come from elsewhere: checks them against the vocabulary, and puts BOS in place. */
bool corpus_adopt(struct corpus *corpus, const struct model *model, struct error *err);

/* Keeps only a share's run of chunks. */
bool corpus_take_share(struct corpus *corpus, struct share share, struct error *err);

/* The second half of a chunk, without the last position, which has nothing to predict. */
static inline struct positions corpus_scored(const struct corpus *corpus)
{
    int64_t count = corpus->scored ? corpus->scored : corpus->length - corpus->length / 2 - 1;
    return (struct positions){corpus->length - 1 - count, count};
}

static inline int64_t corpus_scored_count(const struct corpus *corpus)
{
    return corpus->chunks * corpus_scored(corpus).count;
}

/* The token that scored position number `index` should predict. */
static inline int32_t corpus_target(const struct corpus *corpus, int64_t index)
{
    struct positions scored = corpus_scored(corpus);
    return corpus->tokens[index / scored.count * corpus->length + scored.first + index % scored.count + 1];
}

void corpus_free(struct corpus *corpus);

#endif
