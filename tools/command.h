/* What every command shares: common options, messages, progress and the exit status. */
#ifndef INGOT_TOOLS_COMMAND_H
#define INGOT_TOOLS_COMMAND_H

#include "common/cpu.h"
#include "common/json.h"
#include "converters/reader.h"
#include "engine/device.h"
#include "tools/options.h"

enum exit_status { EXIT_OK, EXIT_FAILED, EXIT_USAGE, EXIT_GATE_MISSED };

struct session {
    struct word_list words; /* the arguments that are not options */
    uint64_t options_digest;
    bool json, silent; /* the library prints no result */
    enum isa isa;
    struct device *device; /* NULL for the CPU */
    const char *tokenizer_pre, *adapter;
    struct reporter reporter;
    bool gate_missed;
};

struct command {
    const char *name;
    const char *usage; /* the arguments, then a description */
    struct option_table tables[6];

    /* `values` is that of the first table. */
    bool (*run)(struct session *session, void *values, struct error *err);
};

int command_main(const struct command *command, int argc, char **argv);

/* 0 or less means every CPU. */
bool session_set_threads(int threads, struct error *err);

/* By the value of --device, which may be NULL. */
bool session_open_device(struct session *session, const char *name, struct error *err);

/* With the adapter of --lora merged. */
bool session_open_model(const struct session *session, struct model *model, const char *path, enum read_depth depth,
                        struct error *err);

/* A model that is only compared with. It tokenizes nothing, so its pre-tokenizer need not be a known one. */
bool session_open_reference(const struct session *session, struct model *model, const char *path, const char *adapter,
                            struct error *err);

/* Clears the progress bar before a result is printed. Returns whether progress goes to a terminal. */
bool session_make_room(const struct session *session);

/* Prints one line to stdout and releases the value. */
void print_json(json_t *value);

/* Prints text from a file to stdout with its control characters escaped, padded to `width` bytes. */
void print_text(struct span text, int width);

#endif
