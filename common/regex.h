/* Compiled PCRE2 patterns over UTF-8. One thread uses a regex at a time. */
#ifndef INGOT_COMMON_REGEX_H
#define INGOT_COMMON_REGEX_H

#include "common/error.h"
#include "common/text.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

struct regex {
    pcre2_code *code;
    pcre2_match_data *match;
};

bool regex_compile(struct regex *regex, struct span pattern, struct error *err);

/* Finds the first match at or after byte `from` of well-formed `text`. `found->data` is NULL if there is none. It fails
 * only when matching runs into one of PCRE2's limits. */
bool regex_find(const struct regex *regex, struct span text, size_t from, struct span *found, struct error *err);

void regex_free(struct regex *regex);

#endif
