/* llama-perplexity's --kl-divergence-base file:
 *
 *     "_logits_" | i32 context | i32 vocabulary | i32 chunks | i32 tokens[chunks][context] | a row for each scored
 * position row: f32 step | f32 floor | u16 codes[vocabulary, rounded up to even];  log p = floor + step * code
 *
 * The floor is at most 16 below the best logit. */
#ifndef INGOT_VERIFY_LOGITS_FILE_H
#define INGOT_VERIFY_LOGITS_FILE_H

#include "common/output.h"
#include "verify/evaluate.h"

struct logits_file {
    struct output output; /* if it is written */
    struct file file;     /* if it is read */
    int64_t vocabulary, rows_at;
    struct buffer logits, rows;
};

/* `output.replace` may be set before. */
bool logits_file_create(struct logits_file *logits, const char *path, const struct model *model,
                        const struct corpus *corpus, const struct file_set *inputs, struct error *err);

/* In both, `pass` has reached the head, and `first` is the number of its first scored position. */
bool logits_file_add(struct logits_file *logits, struct pass *pass, int64_t first, struct error *err);

/* Scores the pass against the file, whose own scores go into `base`. Both arrays cover the whole corpus. */
bool logits_file_score(struct logits_file *logits, struct pass *pass, const struct corpus *corpus, int64_t first,
                       struct token_score *scores, struct token_score *base, struct error *err);

/* Gives the file's tokens, as `model` will run them. */
bool logits_file_open(struct logits_file *logits, const char *path, const struct model *model, struct corpus *corpus,
                      struct error *err);

void logits_file_close(struct logits_file *logits);

#endif
