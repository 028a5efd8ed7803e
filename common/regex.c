#include "common/regex.h"

static bool fail_pcre2(int code, struct error *err)
{
    PCRE2_UCHAR message[256];
    pcre2_get_error_message(code, message, sizeof message);
    return fail(err, "%s", (const char *)message);
}

bool regex_compile(struct regex *regex, struct span pattern, struct error *err)
{
    int code;
    PCRE2_SIZE offset;
    regex->code =
        pcre2_compile((PCRE2_SPTR)pattern.data, pattern.size, PCRE2_UTF | PCRE2_DOLLAR_ENDONLY, &code, &offset, NULL);
    if (!regex->code)
        return fail_pcre2(code, err);
    pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE);
    regex->match = pcre2_match_data_create_from_pattern(regex->code, NULL);
    return regex->match || fail_pcre2(PCRE2_ERROR_NOMEMORY, err);
}

bool regex_find(const struct regex *regex, struct span text, size_t from, struct span *found, struct error *err)
{
    *found = (struct span){0};
    int code = pcre2_match(regex->code, (PCRE2_SPTR)text.data, text.size, from, PCRE2_NO_UTF_CHECK, regex->match, NULL);
    if (code < 0)
        return code == PCRE2_ERROR_NOMATCH || fail_pcre2(code, err);
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(regex->match);
    *found = (struct span){text.data + bounds[0], bounds[1] - bounds[0]};
    return true;
}

void regex_free(struct regex *regex)
{
    pcre2_match_data_free(regex->match);
    pcre2_code_free(regex->code);
    *regex = (struct regex){0};
}
