/* ingot-quantize's calibration: its options, and the tokens that it fits on. */
#ifndef INGOT_TOOLS_CALIBRATION_JOB_H
#define INGOT_TOOLS_CALIBRATION_JOB_H

#include "quant/budget.h"
#include "quant/calibrate/estimate.h"
#include "tools/command.h"
#include "verify/corpus.h"
#include "verify/statistics.h"

#define NOT_GIVEN (-1)

struct calibration_job {
    /* The options. */
    const char *text;
    int context, chunks;
    int64_t memory;
    bool parse_special;
    struct budget budget;

    int outputs;
    struct calibration calibration;
    struct calibration_needs needs;
    struct corpus fitted, held_out;
    double seconds;         /* estimated, in a dry run */
    struct summary summary; /* of the held-out chunks, once they are scored */
};

#define CALIBRATION_DEFAULTS                                    \
    ((struct calibration_job){.context = NOT_GIVEN,             \
                              .chunks = NOT_GIVEN,              \
                              .memory = NOT_GIVEN,              \
                              .budget = {NOT_GIVEN, NOT_GIVEN}, \
                              .outputs = 1})

extern const struct option calibration_options[];

/* Afterwards `text` is set if the job is calibrated, and the budget's fields are 0 unless they were given. */
bool calibration_check_usage(struct calibration_job *job, struct error *err);

static inline bool calibration_has_budget(const struct calibration_job *job)
{
    return job && (job->budget.bytes || job->budget.bits_per_weight > 0);
}

/* Chooses the chunks to fit on and to hold out. */
bool calibration_prepare(struct calibration_job *job, const struct session *session, const struct model *model,
                         bool experts_only, struct error *err);

/* At most `tokens` of the tokens to fit on, from all over them. The caller frees the corpus. */
struct corpus calibration_sample(const struct calibration_job *job, int64_t tokens);

/* Of a prepared job: the tokens to fit on, and an estimate in bytes. */
int64_t calibration_tokens(const struct calibration_job *job);
int64_t calibration_peak_memory(const struct calibration_job *job);

void calibration_free(struct calibration_job *job);

#endif
