/* ingot-quantize's arguments, and which of them go together. */
#ifndef INGOT_TOOLS_QUANTIZE_OPTIONS_H
#define INGOT_TOOLS_QUANTIZE_OPTIONS_H

#include "tools/verify_job.h"

#define UNSET INT32_MIN
#define MAX_MIXES 64

struct quantize_values {
    struct write_values write;
    struct calibration_job calibration;
    struct verify_job verify;
    struct recipe recipe;
    struct gguf_request listed[MAX_MIXES]; /* the mixes, if there are several */
    int listed_count;
    struct folder_request folder; /* no type for a GGUF */
    const char *imatrix, *output_type, *embedding_type, *prune_layers, *runtime, *device;
    struct word_list included, excluded, rules, rule_files;
};

extern const struct option quantize_options[];

/* Reads the words after the options, builds the recipe and checks the whole. `*out` is NULL if no output is named. */
bool quantize_check_arguments(const struct word_list *words, struct quantize_values *values, const char **out,
                              struct error *err);

#endif
