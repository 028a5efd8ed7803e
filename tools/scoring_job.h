/* Opens the models and the text of an evaluation, and gives every model its scores: by running it beside a live or a
 * stored reference, or from the files of shards. */
#ifndef INGOT_TOOLS_SCORING_JOB_H
#define INGOT_TOOLS_SCORING_JOB_H

#include "tools/perplexity_report.h"
#include "verify/logits_file.h"
#include "verify/reference.h"

struct scoring_values {
    struct word_list models;
    const char *reference, *reference_adapter, *experts, *arithmetic;
    struct corpus_options text; /* the path may be NULL; a context of 0 is the reference's, or the usual one */
    int64_t memory;

    const char *save_reference, *logits, *shard_scores;
    bool reads_logits, force;
    struct share share;             /* with a number of 0, the shards are joined */
    struct running_report *running; /* may be NULL */
};

struct scoring {
    const struct session *session;
    const struct scoring_values *values;
    struct text text; /* the caller may have read it already */

    struct subject *subjects;
    int count;
    struct subject *reference,
        *candidates;      /* the first may be NULL; for a logits file, it has only a path and scores */
    struct corpus corpus; /* empty without a text */

    struct file named[2];   /* the text and the logits file, by their paths alone */
    struct file_set inputs; /* borrows those and the models' files */
    struct reference_writer writer;
    struct logits_file logits;
};

bool scoring_open(struct scoring *scoring, struct error *err);

/* The reference, if it is a whole model. */
struct subject *scoring_live_reference(const struct scoring *scoring);

/* For a file that will be written when all is done. */
bool scoring_check_output(const struct scoring *scoring, const char *path, struct error *err);

bool scoring_run(struct scoring *scoring, struct error *err);

/* After a run that scored some chunks. */
struct summary scoring_summary(const struct scoring *scoring, const struct subject *candidate);

void scoring_close(struct scoring *scoring);

#endif
