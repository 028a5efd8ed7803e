/* ingot-quantize --verify: the gate, on the files just written and with their source as the reference. */
#ifndef INGOT_TOOLS_VERIFY_JOB_H
#define INGOT_TOOLS_VERIFY_JOB_H

#include "tools/gate.h"
#include "tools/write_job.h"

struct verify_job {
    /* The options. */
    const char *text;
    int chunks;
    struct gate_values gate;

    struct scoring_values values;
    struct scoring scoring;
};

#define VERIFY_DEFAULTS ((struct verify_job){.chunks = 32, .gate = GATE_DEFAULTS})

extern const struct option verify_options[];

bool verify_check_usage(struct verify_job *job, struct error *err);

/* These do nothing unless the job has a text and the run leaves an output. The first is for before the long work: it
 * reads the text and checks the reports' names. */
bool verify_prepare(struct verify_job *job, const struct write_values *write, const struct model *source,
                    struct error *err);
bool verify_run(struct verify_job *job, struct session *session, const struct name_list *outputs, bool are_experts,
                struct error *err);

void verify_free(struct verify_job *job);

#endif
