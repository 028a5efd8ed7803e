/* Outputs that survive the end of their process. A journal records a digest of every write, so the same job started
 * again reads its partial files back, keeps what is intact, and does only the rest. A job can also be divided: each
 * share writes some of the files and leaves them partial, and a last step checks and publishes all. */
#ifndef INGOT_COMMON_OUTPUT_JOB_H
#define INGOT_COMMON_OUTPUT_JOB_H

#include "common/output.h"
#include "common/reporter.h"
#include "common/share.h"

struct output_job {
    /* Set by the caller. */
    const struct file_set *inputs;
    uint64_t identity;  /* of all that decides the bytes, besides the inputs and the files' names, sizes and starts */
    struct share share; /* with a number of 0, this is the last step */
    const struct reporter *reporter;

    bool complete;  /* nothing is left to write */
    bool has_state; /* output_job_load has something to give */

    struct output **outputs;
    struct output_file **files;
    int *owners; /* the share that writes each file */
    int output_count, file_count;
    struct journal *journals;
    int journal_count;
    uint8_t *done; /* by unit */
    int64_t unit_count;
    bool started, resumed;
};

/* They are published in this order. The last must have a stem. */
void output_job_add(struct output_job *job, struct output *output);

/* output_check ahead of a long preparation. It leaves the names of a job that was begun to output_job_start. */
bool output_job_check(const struct output *output, const struct file_set *inputs, struct error *err);

/* Creates the partial files, or takes up those that the same job left. */
bool output_job_start(struct output_job *job, struct error *err);

/* A unit is any numbered piece of work whose bytes do not depend on the others. Safe from any thread. */
bool output_job_has_unit(const struct output_job *job, int64_t number);
bool output_job_add_unit(struct output_job *job, int64_t number, struct error *err);

/* Sequential work saves its state instead, in place of the last one. It is given back only with all the bytes that
 * were written before it. Loading may ask for only the first parts. */
struct state_part {
    void *bytes;
    int64_t size;
};
bool output_job_save(struct output_job *job, const struct state_part *parts, int count, struct error *err);
bool output_job_load(const struct output_job *job, const struct state_part *parts, int count, struct error *err);

/* Ends a job that went well so far, or failed with `err`, and returns which it is now. Success publishes the outputs,
 * unless this is a share. After a transient failure the work is kept, and the error says so. */
bool output_job_end(struct output_job *job, bool ok, struct error *err);

/* For the job's own files. */
bool output_job_find_state(struct output_job *job, struct error *err);
void output_job_drop_state(const struct output_job *job);
bool output_job_sync(const struct output_job *job, struct error *err);

/* Counts the journal's records up to the first whose bytes are not in the files, and notes their units. */
int64_t output_job_replay(struct output_job *job, const struct journal *journal, bool *complete);

#endif
