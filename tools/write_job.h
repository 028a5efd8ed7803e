/* The part that ingot-convert and ingot-quantize share: edit the metadata, plan, stream and report. */
#ifndef INGOT_TOOLS_WRITE_JOB_H
#define INGOT_TOOLS_WRITE_JOB_H

#include "quant/plan.h"
#include "tools/command.h"

struct write_values {
    struct split_options split;
    const char *model_name, *metadata, *chat_template;
    struct word_list overrides, removals;
    bool dry_run, force;
};

extern const struct option write_options[];

bool write_model(const struct session *session, const struct write_values *values, struct model *model,
                 const struct recipe *recipe, const struct importance *importance, const char *path, struct error *err);

/* A dry run lists every tensor. */
void print_plan(const struct session *session, const struct plan *plan, bool dry_run);

#endif
