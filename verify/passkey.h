/* Long texts that hide a number and end by asking for it. Only a model whose attention reaches back predicts it. */
#ifndef INGOT_VERIFY_PASSKEY_H
#define INGOT_VERIFY_PASSKEY_H

#include "verify/evaluate.h"

#define PASSKEY_DEPTHS 5

struct passkey {
    struct corpus corpus; /* a chunk for each depth, from the text's start to its end */
    int64_t key_tokens[PASSKEY_DEPTHS];
};

bool passkey_build(struct passkey *passkey, const struct model *model, int64_t length, struct error *err);

struct passkey_result {
    bool found;         /* each of the key's tokens is the model's first choice */
    double probability; /* of the whole key */
};

/* From a subject's scores on the corpus. */
struct passkey_result passkey_result(const struct passkey *passkey, const struct token_score *scores, int depth);

#endif
