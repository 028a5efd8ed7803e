/* Errors that gain context on the way up. Functions that can fail return false and fill one in. */
#ifndef INGOT_COMMON_ERROR_H
#define INGOT_COMMON_ERROR_H

#include "common/base.h"

struct error {
    bool usage;       /* the command line is at fault, not a file */
    bool transient;   /* a device failed, so the same job may succeed later */
    char text[32768]; /* room to list every shard of a large model */
};

void error_set(struct error *err, bool usage, const char *format, ...) PRINTF(3, 4);
void error_prefix(struct error *err, const char *format, ...) PRINTF(2, 3);

/* Adds to the end of the message. A message that outgrows its buffer ends in "...". */
void error_append(struct error *err, const char *format, ...) PRINTF(2, 3);

/* Each is false, so that a failure is one statement: `return fail(err, ...)`. */
#define fail(err, ...) (error_set(err, false, __VA_ARGS__), false)
#define fail_usage(err, ...) (error_set(err, true, __VA_ARGS__), false)
#define fail_device(err, ...) (error_set(err, false, __VA_ARGS__), (err)->transient = true, false)
#define fail_in(err, ...) (error_prefix(err, __VA_ARGS__), false)

/* The outcome of a parallel loop. It keeps the failure of the lowest task, so that the message does not depend on
 * timing as long as tasks start in order. */
struct first_error {
    struct error *err;
    _Atomic int64_t task;
};

#define FIRST_ERROR(destination) ((struct first_error){.err = (destination), .task = INT64_MAX})

void first_error_report(struct first_error *first, int64_t task, const struct error *err);

static inline bool first_error_before(const struct first_error *first, int64_t task)
{
    return first->task < task;
}

static inline bool first_error_none(const struct first_error *first)
{
    return first->task == INT64_MAX;
}

#endif
