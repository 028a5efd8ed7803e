#include "tools/options.h"

#include "common/digest.h"
#include "common/memory.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

bool parse_int(const char *text, int *value)
{
    char *end;
    errno = 0;
    long parsed = strtol(text, &end, 10);
    *value = (int)parsed;
    return *text && !*end && !errno && parsed == *value;
}

static bool parse_real(const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end);
    return *text && !*end && isfinite(*value) && *value >= 0;
}

/* K, M, G and T are decimal, as in llama.cpp's tools; KiB, MiB, GiB and TiB are binary. */
static bool parse_size(const char *text, int64_t *bytes)
{
    static const char units[] = "KkMmGgTt";
    char *end;
    double size = strtod(text, &end);
    const char *unit = *end ? strchr(units, *end) : NULL, *rest = end + (unit != NULL);
    bool binary = unit && strcasecmp(rest, "iB") == 0;
    if (unit)
        size *= pow(binary ? 1024 : 1000, 1 + ((unit - units) >> 1));
    if (end == text || !(size >= 0 && size < 1e18) || (*rest && !binary && strcasecmp(rest, "B") != 0))
        return false;
    *bytes = (int64_t)size;
    return true;
}

static bool parse_share(const char *text, struct share *share)
{
    char *slash;
    long number = strtol(text, &slash, 10);
    share->number = (int)number;
    return *slash == '/' && parse_int(slash + 1, &share->count) && number >= 1 && number <= share->count &&
           share->count <= MAX_SHARES;
}

bool share_of_join(int count, struct share *share, struct error *err)
{
    if (count < 1 || count > MAX_SHARES || share->count)
        return fail_usage(err, "--join takes the number of shards, and the place of --shard");
    *share = (struct share){0, count};
    return true;
}

static bool store(const struct option *option, void *field, const char *name, const char *value, struct error *err)
{
    switch (option->kind) {
    case OPTION_FLAG:
        *(bool *)field = true;
        return true;
    case OPTION_TEXT:
        *(const char **)field = value;
        return true;
    case OPTION_LIST: {
        struct word_list *list = field;
        APPEND(list->words, list->count, value);
        return true;
    }
    case OPTION_INT:
        return parse_int(value, field) || fail_usage(err, "%s: '%s' is not a whole number", name, value);
    case OPTION_REAL:
        return parse_real(value, field) || fail_usage(err, "%s: '%s' is not a number of 0 or more", name, value);
    case OPTION_SIZE:
        return parse_size(value, field) || fail_usage(err, "%s: '%s' is not a size such as 500M or 4G", name, value);
    case OPTION_SHARE:
        return parse_share(value, field) ||
               fail_usage(err, "%s: '%s' is not I/N, with I from 1 to N and N up to %d", name, value, MAX_SHARES);
    default:
        return true;
    }
}

/* Moves `*table` on to the one that has the option. */
static const struct option *find(const struct option_table **table, const char *name)
{
    for (; (*table)->options; ++*table)
        for (const struct option *option = (*table)->options; option->names; option++)
            if (choices_have(option->names, span_of(name)))
                return option;
    return NULL;
}

/* Takes the option at `argv[*at]`, and its value if it has one. */
static bool take_option(char **argv, int *at, const struct option_table *table, uint64_t *digest, struct error *err)
{
    const char *word = argv[*at], *equals = strchr(word, '='), *next = argv[*at + 1];
    char name[CHOICE_MAX];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    for (char *c = name; (c = strchr(c, '_'));)
        *c = '-';

    const struct option *option = find(&table, name);
    if (!option)
        return fail_usage(err, "unknown option %s", word);
    if (option->kind == OPTION_UNSUPPORTED)
        return fail_usage(err, "%s is not supported: %s", name, option->help);
    if (option->kind == OPTION_IGNORED_SWITCH) {
        *at += !equals && next && choices_have("on|off|auto|0|1|true|false", span_of(next));
        return true;
    }
    if (equals && !option->value)
        return fail_usage(err, "%s takes no value", name);
    const char *value = !option->value ? "" : equals ? equals + 1 : argv[++*at];
    if (!value)
        return fail_usage(err, "%s needs a value: %s", name, option->value);
    if (!table->neutral)
        *digest = digest_span(digest_span(*digest, span_of(option->names)), span_of(value));
    return store(option, (char *)table->values + option->offset, name, value, err);
}

bool options_parse(int argc, char **argv, const struct option_table *tables, struct word_list *words, uint64_t *digest,
                   struct error *err)
{
    bool only_words = false;
    for (int at = 1; at < argc; at++)
        if (only_words || argv[at][0] != '-')
            APPEND(words->words, words->count, argv[at]);
        else if (strcmp(argv[at], "--") == 0)
            only_words = true;
        else if (!take_option(argv, &at, tables, digest, err))
            return false;
    return true;
}

void options_free(const struct option_table *tables)
{
    for (; tables->options; tables++)
        for (const struct option *option = tables->options; option->names; option++)
            if (option->kind == OPTION_LIST)
                free(((struct word_list *)((char *)tables->values + option->offset))->words);
}
