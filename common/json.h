/* JSON as Python writes it and editors save it, on jansson. */
#ifndef INGOT_COMMON_JSON_H
#define INGOT_COMMON_JSON_H

#include "common/error.h"
#include "common/text.h"

#include <jansson.h>

#define JSON_MAX_BYTES (100 * MIB)

/* Parses an object; the caller releases it. Python's NaN, Infinity and integers past 64 bits become strings, so they
 * are an error only in a field that is used. Returns NULL on failure. */
json_t *json_parse(struct span text, size_t flags, struct error *err);

json_t *json_read(const char *path, struct error *err);

/* Reads `folder/name`. An absent file leaves `*object` NULL, which jansson's getters take as empty. */
bool json_read_optional(const char *folder, const char *name, json_t **object, struct error *err);

/* A member, or NULL if it is absent or null. */
json_t *json_member(const json_t *object, const char *key);

/* A string member, or "". */
const char *json_text(const json_t *object, const char *key);

static inline struct span json_span(const json_t *string)
{
    return json_is_string(string) ? (struct span){json_string_value(string), json_string_length(string)} : span_of("");
}

/* An object as a file holds it, with Python's infinities as they were read. Releases the object. */
struct text json_document(json_t *object);

/* Appends a value's text. */
void json_append(struct text *text, const json_t *value, size_t flags);

/* Values for reports: invalid UTF-8 is escaped, and a number that is not finite becomes null. */
json_t *json_from_span(struct span text);
json_t *json_from_double(double value);

#endif
