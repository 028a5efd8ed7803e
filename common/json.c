#include "common/json.h"

#include "common/file.h"

#include <math.h>
#include <stdlib.h>

/* The length of a number at `at` that Python's json module writes and jansson rejects, or 0. */
static size_t python_number(const char *at, size_t *skip)
{
    size_t sign = *at == '-';
    size_t digits = strspn(at + sign, "0123456789");
    *skip = MAX(sign + strspn(at + sign, "0123456789.eE+-"), 1);
    if (strncmp(at + sign, "Infinity", 8) == 0)
        return sign + 8;
    if (strncmp(at, "NaN", 3) == 0)
        return 3;
    return digits > 18 && *skip == sign + digits ? *skip : 0;
}

static void quote_python_numbers(struct span source, struct text *quoted)
{
    struct text copy = {0};
    text_add(&copy, source.data, source.size);
    bool in_string = false;
    for (size_t at = 0, skip; at < copy.size; at += skip) {
        char c = copy.data[at];
        skip = in_string && c == '\\' ? MIN(2, copy.size - at) : 1;
        in_string ^= c == '"';
        size_t number = in_string || c == '"' ? 0 : python_number(copy.data + at, &skip);
        skip = number ? number : skip;
        text_add(quoted, "\"", number != 0);
        text_add(quoted, copy.data + at, skip);
        text_add(quoted, "\"", number != 0);
    }
    text_free(&copy);
}

json_t *json_parse(struct span text, size_t flags, struct error *err)
{
    if (span_starts(text, "\xFF\xFE") || span_starts(text, "\xFE\xFF")) {
        error_set(err, false, "is UTF-16; save it as UTF-8");
        return NULL;
    }
    text = utf8_without_mark(text);

    json_error_t why;
    json_t *value = json_loadb(text.data, text.size, flags, &why);
    enum json_error_code code = value ? json_error_unknown : json_error_code(&why);
    if (code == json_error_invalid_syntax || code == json_error_numeric_overflow) {
        struct text quoted = {0};
        quote_python_numbers(text, &quoted);
        value = json_loadb(text_span(&quoted).data, quoted.size, flags, &why);
        text_free(&quoted);
    }
    if (json_is_object(value))
        return value;
    if (value)
        error_set(err, false, "is not a JSON object");
    else if (!utf8_valid(text) || memchr(text.data, 0, MIN(text.size, 2)))
        error_set(err, false, "is in another encoding, or damaged; save it as UTF-8");
    else
        error_set(err, false, "invalid JSON at line %d: %s", why.line, why.text);
    json_decref(value);
    return NULL;
}

json_t *json_read(const char *path, struct error *err)
{
    struct text contents = {0};
    json_t *object = NULL;
    if (file_load(path, JSON_MAX_BYTES, &contents, err)) {
        object = json_parse(text_span(&contents), JSON_ALLOW_NUL, err);
        if (!object)
            error_prefix(err, "%s", path);
    }
    text_free(&contents);
    return object;
}

bool json_read_optional(const char *folder, const char *name, json_t **object, struct error *err)
{
    char *path = path_join(folder, name);
    bool present = path_exists(path);
    *object = present ? json_read(path, err) : NULL;
    free(path);
    return !present || *object;
}

json_t *json_member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

const char *json_text(const json_t *object, const char *key)
{
    return json_span(json_object_get(object, key)).data;
}

static int add_piece(const char *piece, size_t size, void *text)
{
    text_add(text, piece, size);
    return 0;
}

void json_append(struct text *text, const json_t *value, size_t flags)
{
    json_dump_callback(value, add_piece, text, flags);
}

struct text json_document(json_t *object)
{
    struct text quoted = {0}, text = {0};
    json_append(&quoted, object, JSON_INDENT(2));
    text_add_replacing(&text, text_span(&quoted), "\"Infinity\"", "Infinity");
    text_add_string(&text, "\n");
    text_free(&quoted);
    json_decref(object);
    return text;
}

json_t *json_from_span(struct span text)
{
    if (utf8_valid(text))
        return json_stringn(text.data, text.size);
    struct text escaped = {0};
    text_add_printable(&escaped, text);
    json_t *string = json_string(escaped.data);
    text_free(&escaped);
    return string;
}

json_t *json_from_double(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}
