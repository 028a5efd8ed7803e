/* The options of a job's life, and what makes two runs the same job. */
#ifndef INGOT_TOOLS_RESUME_H
#define INGOT_TOOLS_RESUME_H

#include "tools/write_job.h"

/* For struct write_values. The table is neutral. */
extern const struct option resume_options[];

bool resume_check_usage(struct write_values *values, struct error *err);

struct output_job resume_job(const struct session *session, const struct write_values *values,
                             const struct model *model);

/* Whether the run leaves an output that can be read. */
static inline bool resume_publishes(const struct write_values *values)
{
    return !values->dry_run && !values->share.number;
}

/* In place of a report, for a share that has written its files. */
void print_share(const struct session *session, const struct write_values *values, const struct output *output);

#endif
