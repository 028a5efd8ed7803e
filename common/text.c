#include "common/text.h"

#include "common/memory.h"

#include <stdio.h>
#include <stdlib.h>

bool span_starts(struct span span, const char *prefix)
{
    size_t size = strlen(prefix);
    return span.size >= size && memcmp(span.data, prefix, size) == 0;
}

bool span_ends(struct span span, const char *suffix)
{
    size_t size = strlen(suffix);
    return span.size >= size && memcmp(span.data + span.size - size, suffix, size) == 0;
}

void text_add(struct text *text, const void *bytes, size_t size)
{
    if (!text->data || text->size + size >= text->capacity) {
        text->capacity = MAX(2 * text->capacity, text->size + size + 16);
        text->data = alloc_resized(text->data, text->capacity, 1);
    }
    if (size)
        memcpy(text->data + text->size, bytes, size);
    text->size += size;
    text->data[text->size] = '\0';
}

void text_add_string(struct text *text, const char *string)
{
    text_add(text, string, strlen(string));
}

static size_t utf8_length(uint32_t codepoint)
{
    return 1 + (codepoint >= 0x80) + (codepoint >= 0x800) + (codepoint >= 0x10000);
}

void text_add_format(struct text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *piece = alloc_vprintf(format, args);
    va_end(args);
    text_add_string(text, piece);
    free(piece);
}

void text_add_codepoint(struct text *text, uint32_t codepoint)
{
    static const uint8_t lead[] = {0, 0, 0xC0, 0xE0, 0xF0};
    uint8_t bytes[4];
    size_t size = utf8_length(codepoint);
    for (size_t i = size - 1; i > 0; i--, codepoint >>= 6)
        bytes[i] = 0x80 | (codepoint & 0x3F);
    bytes[0] = (uint8_t)(lead[size] | codepoint);
    text_add(text, bytes, size);
}

void text_add_replacing(struct text *text, struct span source, const char *from, const char *to)
{
    const char *at = source.data, *end = at + source.size, *found;
    while ((found = memmem(at, (size_t)(end - at), from, strlen(from)))) {
        text_add(text, at, (size_t)(found - at));
        text_add_string(text, to);
        at = found + strlen(from);
    }
    text_add(text, at, (size_t)(end - at));
}

size_t utf8_decode(struct span text, uint32_t *codepoint)
{
    const uint8_t *bytes = (const uint8_t *)text.data;
    *codepoint = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    size_t size = utf8_announced_length(bytes[0]);
    if (bytes[0] < 0xC0 || bytes[0] >= 0xF8 || size > text.size)
        return 0;
    *codepoint &= 0x7FU >> size;
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        *codepoint = *codepoint << 6 | (bytes[i] & 0x3F);
    }
    return *codepoint <= 0x10FFFF ? size : 0;
}

static size_t decode_strictly(struct span text, size_t at, uint32_t *codepoint)
{
    size_t size = utf8_decode((struct span){text.data + at, text.size - at}, codepoint);
    bool surrogate = *codepoint >= 0xD800 && *codepoint < 0xE000;
    return size == utf8_length(*codepoint) && !surrogate ? size : 0;
}

bool utf8_valid(struct span text)
{
    uint32_t codepoint;
    size_t size = 1;
    for (size_t at = 0; at < text.size && size; at += size)
        size = decode_strictly(text, at, &codepoint);
    return size != 0;
}

void text_add_printable(struct text *text, struct span source)
{
    text_add(text, "", 0);
    for (size_t at = 0; at < source.size;) {
        uint32_t c;
        size_t size = decode_strictly(source, at, &c);
        bool reorders = (c >= 0x202A && c <= 0x202E) || (c >= 0x2066 && c <= 0x2069);
        if (size && c >= 0x20 && (c < 0x7F || c >= 0xA0) && !reorders) {
            text_add(text, source.data + at, size);
            at += size;
            continue;
        }
        char escape[8];
        snprintf(escape, sizeof escape, "\\x%02x", (uint8_t)source.data[at]);
        text_add_string(text, source.data[at++] == '\n' ? "\\n" : escape);
    }
}

void text_free(struct text *text)
{
    free(text->data);
    *text = (struct text){0};
}

struct span utf8_without_mark(struct span text)
{
    return span_starts(text, "\xEF\xBB\xBF") ? (struct span){text.data + 3, text.size - 3} : text;
}

bool choices_next(const char **choices, char choice[CHOICE_MAX])
{
    if (!*choices)
        return false;
    size_t size = strcspn(*choices, "|");
    memcpy(choice, *choices, MIN(size, CHOICE_MAX - 1));
    choice[MIN(size, CHOICE_MAX - 1)] = '\0';
    *choices = (*choices)[size] ? *choices + size + 1 : NULL;
    return true;
}

bool choices_have(const char *choices, struct span text)
{
    for (char choice[CHOICE_MAX]; choices_next(&choices, choice);)
        if (span_is(text, choice))
            return true;
    return false;
}
