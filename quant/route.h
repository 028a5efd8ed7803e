/* How a matrix gets from its source to its output, and what that loses. */
#ifndef INGOT_QUANT_ROUTE_H
#define INGOT_QUANT_ROUTE_H

#include "common/reporter.h"
#include "formats/model/model.h"
#include "quant/solver.h"

enum action {
    ACTION_COPY,     /* the bytes */
    ACTION_REPACK,   /* the codes, into another layout */
    ACTION_CONVERT,  /* to the nearest floats */
    ACTION_QUANTIZE, /* with the solver */
};

struct route {
    enum action action;
    const char *why; /* the codes of a quantized source are not kept; else NULL */
};

const char *action_name(enum action action);

struct route route_to_type(const struct view *view, enum type type);

/* `grid` is of no use for FP8. */
struct route route_to_packed(const struct view *view, const struct packed_format *format,
                             const struct integer_grid *grid);

/* The smallest GGUF type that holds the codes of all of a tensor's views and that llama.cpp computes correctly, or else
 * a float type. */
enum type keeping_type(const struct model *model, const struct tensor *tensor);

/* What the user allows. */
struct route_rules {
    bool allow_requantize; /* of a GGUF; a packed checkpoint often has no original to start from */
    bool exact;
};

/* The routes of a job's quantized sources, counted by kind. */
struct route_log {
    struct route_count {
        const char *from, *to, *first;
        struct route route;
        int64_t matrices;
    } *counts;
    int count;

    /* Groups that a repack could not keep, counted as it runs. */
    _Atomic int64_t rounded_scales, requantized_groups;
};

/* Refuses a route that the rules forbid. `name` must outlive the log. */
bool route_accept(struct route_log *log, struct route_rules rules, const struct model *model, const char *name,
                  const struct view *view, const char *to, struct route route, struct error *err);

void route_log_note_plan(const struct route_log *log, const struct reporter *reporter);
void route_log_note_run(const struct route_log *log, const struct reporter *reporter);
void route_log_free(struct route_log *log);

#endif
