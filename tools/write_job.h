/* The part that ingot-convert and ingot-quantize share: edit the metadata, plan, stream and report. */
#ifndef INGOT_TOOLS_WRITE_JOB_H
#define INGOT_TOOLS_WRITE_JOB_H

#include "converters/folder/folder.h"
#include "quant/plan.h"
#include "tools/calibration_job.h"

struct write_values {
    struct split_options split;
    const char *model_name, *metadata, *chat_template;
    struct word_list overrides, removals;
    bool no_predictors, dry_run, force, fold_scales;
    struct share share;
    int join, save_every;
    struct calibration_job *calibration; /* NULL without one */
    struct name_list *written;           /* if set, it gains the name that each output is opened by */
};

#define WRITE_DEFAULTS ((struct write_values){.join = NOT_GIVEN, .save_every = 120})

extern const struct option write_options[];

static inline struct calibration *calibration_of(const struct write_values *values)
{
    return values->calibration ? &values->calibration->calibration : NULL;
}

static inline void note_written(const struct write_values *values, const char *path)
{
    if (values->written)
        APPEND(values->written->names, values->written->count, alloc_printf("%s", path));
}

struct gguf_request {
    const struct mix *mix; /* in place of the recipe's */
    char *path;
};

/* Several share one pass over the model, and take neither a budget nor folds. */
bool write_ggufs(const struct session *session, const struct write_values *values, struct model *model,
                 const struct recipe *recipe, const struct importance *importance, const struct gguf_request *requests,
                 int count, struct error *err);

bool write_folder(const struct session *session, const struct write_values *values, struct model *model,
                  struct folder_request request, const struct recipe *recipe, const struct importance *importance,
                  const char *path, struct error *err);

/* Parts of every job's report. */
json_t *files_json(const struct output *output);
json_t *route_json(const char *name, const struct view *view, const char *type, struct route route);
json_t *coverage_json(const struct coverage *coverage);
void note_coverage(const struct session *session, const struct coverage *coverage);

/* A dry run lists every tensor, and so does a run that chose the types. `rules_path` is where it saved them. */
void print_plan(const struct plan *plan, const struct write_values *values, const char *rules_path);
json_t *plan_json(const struct plan *plan, const struct write_values *values, const char *rules_path);

#endif
