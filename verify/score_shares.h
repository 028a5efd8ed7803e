/* The scores of an evaluation that several processes divide. Share I of N is the file PREFIX-I-of-N: every subject's
 * scores, then a digest of them and of the evaluation. */
#ifndef INGOT_VERIFY_SCORE_SHARES_H
#define INGOT_VERIFY_SCORE_SHARES_H

#include "verify/evaluate.h"

struct score_shares {
    const char *prefix;
    struct subject *subjects;
    int count;
    uint64_t identity;
};

/* `whole` is the corpus before it is divided. */
struct score_shares score_shares_of(const char *prefix, struct subject *subjects, int count,
                                    const struct corpus *whole);

/* The caller frees it. */
char *score_share_path(const struct score_shares *shares, struct share share);

struct text score_share_contents(const struct score_shares *shares, struct share share, const struct corpus *part);

/* Gives the subjects their scores from `count` files, or lists those that are missing or do not belong. */
bool score_shares_join(const struct score_shares *shares, int count, const struct corpus *whole, struct error *err);

#endif
