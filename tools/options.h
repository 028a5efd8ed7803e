/* Command lines, from tables. */
#ifndef INGOT_TOOLS_OPTIONS_H
#define INGOT_TOOLS_OPTIONS_H

#include "common/error.h"
#include "common/share.h"

enum option_kind {
    OPTION_FLAG,           /* bool */
    OPTION_TEXT,           /* const char * */
    OPTION_LIST,           /* struct word_list; may be repeated */
    OPTION_INT,            /* int */
    OPTION_REAL,           /* double, finite and not negative */
    OPTION_SIZE,           /* int64_t bytes, from "500M", "12GB" or "4GiB" */
    OPTION_SHARE,          /* struct share, from "2/8" */
    OPTION_IGNORED,        /* only concerns the speed or logging of the tool we replace */
    OPTION_IGNORED_SWITCH, /* the same, with an optional on, off or auto */
    OPTION_UNSUPPORTED,    /* a usage error; `help` says what to do in its place */
};

struct option {
    const char *names; /* alternatives; NULL ends a table */
    enum option_kind kind;
    const char *value; /* its placeholder, or NULL if it takes none */
    size_t offset;     /* of its field in the table's struct */
    const char *help;
};

struct option_table {
    const struct option *options;
    void *values;
    bool neutral; /* its options change no byte of an output */
};

struct word_list {
    const char **words;
    int count;
};

/* `tables` ends with a zeroed one. Options and other words may come in any order; after "--" all are words.
 * `digest` stands for the options that are not neutral, and for their values. */
bool options_parse(int argc, char **argv, const struct option_table *tables, struct word_list *words, uint64_t *digest,
                   struct error *err);

/* Frees the lists. */
void options_free(const struct option_table *tables);

bool parse_int(const char *text, int *value);

/* Turns --join N into a share with the number 0. `share` is what --shard gave. */
bool share_of_join(int count, struct share *share, struct error *err);

#endif
