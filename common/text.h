/* Byte strings, UTF-8, and text that is safe to show. */
#ifndef INGOT_COMMON_TEXT_H
#define INGOT_COMMON_TEXT_H

#include "common/base.h"

#include <string.h>

/* Bytes owned by someone else. They may hold NUL and need not end in one. */
struct span {
    const char *data;
    size_t size;
};

/* The arguments for a "%.*s". */
#define SPAN_ARGS(span) (int)MIN((span).size, 200), (span).data

static inline struct span span_of(const char *text)
{
    return (struct span){text, strlen(text)};
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool span_is(struct span span, const char *text)
{
    return span_equal(span, span_of(text));
}

bool span_starts(struct span span, const char *prefix);
bool span_ends(struct span span, const char *suffix);

/* Tables list alternative spellings as "a|b|c". choices_next takes one off the front. */
#define CHOICE_MAX 128
bool choices_next(const char **choices, char choice[CHOICE_MAX]);
bool choices_have(const char *choices, struct span text);

/* A growing string. Once anything is added, a NUL follows its `size` bytes. */
struct text {
    char *data;
    size_t size, capacity;
};

void text_add(struct text *text, const void *bytes, size_t size);
void text_add_string(struct text *text, const char *string);
void text_add_format(struct text *text, const char *format, ...) PRINTF(2, 3);
void text_add_codepoint(struct text *text, uint32_t codepoint);

/* Adds `source` with every `from` turned into `to`. */
void text_add_replacing(struct text *text, struct span source, const char *from, const char *to);

/* Adds `source` with control characters and invalid UTF-8 spelled as escapes, so that no terminal acts on it. */
void text_add_printable(struct text *text, struct span source);

void text_free(struct text *text);

static inline struct span text_span(const struct text *text)
{
    return (struct span){text->data ? text->data : "", text->size};
}

/* The length of a character by its first byte alone. */
static inline size_t utf8_announced_length(uint8_t lead)
{
    return 1U + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0);
}

/* Decodes the character that starts `text` and returns its length, or 0 for a broken sequence. Like llama.cpp, it
 * lets overlong forms and surrogates through. */
size_t utf8_decode(struct span text, uint32_t *codepoint);

bool utf8_valid(struct span text);

/* Drops a leading byte-order mark. */
struct span utf8_without_mark(struct span text);

#endif
