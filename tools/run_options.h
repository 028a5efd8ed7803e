/* The options of commands that run a model over a text. */
#ifndef INGOT_TOOLS_RUN_OPTIONS_H
#define INGOT_TOOLS_RUN_OPTIONS_H

#include "tools/options.h"

struct run_values {
    int context, chunks;
    int64_t memory;
    const char *device, *key_cache, *value_cache;
};

#define RUN_DEFAULTS \
    ((struct run_values){.context = 512, .chunks = -1, .memory = -1, .key_cache = "f32", .value_cache = "f32"})

extern const struct option run_options[];

/* The error calls the context by `name`. */
bool run_check_context(int context, const char *name, struct error *err);

bool run_check_usage(const struct run_values *values, struct error *err);

#endif
