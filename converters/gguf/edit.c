#include "converters/gguf/edit.h"

#include "common/file.h"
#include "common/json.h"
#include "common/memory.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_TEMPLATE (16 * MIB)

static bool set_integer(struct meta *meta, const char *key, int64_t value, struct error *err)
{
    const struct meta_entry *old = meta_find(meta, key);
    bool is_signed = value < 0 || strcmp(key, "general.sampling.top_k") == 0;
    enum meta_type type = old ? old->type : is_signed ? META_I32 : META_U32;
    meta_set(meta, key, type, &value);
    return (meta_integer(meta_find(meta, key), 0) == value && (value >= 0 || type != META_U64)) ||
           fail_usage(err, "%" PRId64 " does not fit the key's type, %s", value, meta_type_name(type));
}

static void set_real(struct meta *meta, const char *key, double value)
{
    const struct meta_entry *old = meta_find(meta, key);
    if (old && old->type == META_F64)
        meta_set(meta, key, META_F64, &value);
    else
        meta_set(meta, key, META_F32, &(float){(float)value});
}

static const char *kind_of(const struct meta_entry *entry)
{
    if (entry->is_array)
        return "array";
    if (meta_type_is_integer(entry->type))
        return "int";
    return entry->type == META_BOOL ? "bool" : entry->type == META_STRING ? "str" : "float";
}

static bool set_parsed(struct meta *meta, const char *key, struct span kind, const char *value, struct error *err)
{
    const struct meta_entry *old = meta_find(meta, key);
    if (span_starts(span_of(key), "split.") || strcmp(key, "general.alignment") == 0)
        return fail_usage(err, "the key describes the file's layout and cannot be set");
    if (old && !span_is(kind, kind_of(old)))
        return fail_usage(err, "the key holds a value of type %s, and runtimes refuse another", kind_of(old));

    char *end;
    errno = 0;
    if (span_is(kind, "int")) {
        int64_t integer = strtoll(value, &end, 10);
        return *value && !*end && !errno ? set_integer(meta, key, integer, err) : fail_usage(err, "not a whole number");
    }
    if (span_is(kind, "float")) {
        double real = strtod(value, &end);
        if (!*value || *end || !isfinite((float)real))
            return fail_usage(err, "not a finite number");
        set_real(meta, key, real);
    } else if (span_is(kind, "bool")) {
        if (!choices_have("true|false", span_of(value)))
            return fail_usage(err, "not true or false");
        meta_set(meta, key, META_BOOL, &(bool){*value == 't'});
    } else {
        meta_set_string(meta, key, span_of(value));
    }
    return true;
}

bool edit_override(struct meta *meta, const char *assignment, struct error *err)
{
    const char *equals = strchr(assignment, '='), *colon = equals ? strchr(equals, ':') : NULL;
    struct span kind = colon ? (struct span){equals + 1, (size_t)(colon - equals - 1)} : span_of("");
    if (!colon || equals == assignment || equals - assignment > 255 || !choices_have("int|float|bool|str", kind))
        return fail_usage(err, "--override-kv %s: expected KEY=int:, KEY=float:, KEY=bool: or KEY=str: and a value",
                          assignment);
    char *key = alloc_printf("%.*s", (int)(equals - assignment), assignment);
    bool ok = set_parsed(meta, key, kind, colon + 1, err) || fail_in(err, "--override-kv %s", assignment);
    free(key);
    return ok;
}

bool edit_remove(struct meta *meta, const char *key, struct error *err)
{
    return meta_remove(meta, key) || fail_usage(err, "--remove-kv: the model has no key %s", key);
}

/* `general.base_models` and `general.datasets` are lists of objects, stored as `general.base_model.0.name` and so on.
 */
static bool set_records(struct meta *meta, const char *plural, const json_t *records, struct error *err)
{
    char key[256];
    int stem = (int)strlen(plural) - 1;
    size_t index;
    json_t *record, *value;
    const char *field;
    snprintf(key, sizeof key, "%.*s.", stem, plural);
    for (int i = meta->count - 1; i >= 0; i--)
        if (span_starts(span_of(meta->entries[i].key), key))
            meta_remove(meta, meta->entries[i].key);

    snprintf(key, sizeof key, "%.*s.count", stem, plural);
    meta_set_u32(meta, key, (int64_t)json_array_size(records));
    json_array_foreach (records, index, record)
        json_object_foreach (record, field, value) {
            if (!json_is_string(value))
                return fail(err, "%s: is not a string", field);
            snprintf(key, sizeof key, "%.*s.%zu.%s", stem, plural, index, field);
            meta_set_string(meta, key, json_span(value));
        }
    return true;
}

static bool set_from_json(struct meta *meta, const char *key, const json_t *value, struct error *err)
{
    struct span name = span_of(key);
    if (!span_starts(name, "general.") || choices_have("general.alignment|general.architecture", name))
        return fail(err, "only descriptive general.* keys are read from this file; use --override-kv");
    if (choices_have("general.base_models|general.datasets", name))
        return set_records(meta, key, value, err);

    bool whole = choices_have("general.sampling.top_k|general.sampling.penalty_last_n|general.sampling.mirostat", name);
    if (json_is_string(value)) {
        meta_set_string(meta, key, json_span(value));
    } else if (json_is_integer(value) && whole) {
        meta_set(meta, key, META_I32, &(int32_t){(int32_t)json_integer_value(value)});
    } else if (json_is_number(value) && span_starts(name, "general.sampling.")) {
        set_real(meta, key, json_number_value(value));
    } else if (json_is_array(value)) {
        struct meta_entry *list = meta_put(meta, key, META_STRING, true);
        for (size_t i = 0; i < json_array_size(value); i++) {
            if (!json_is_string(json_array_get(value, i)))
                return fail(err, "is not a list of strings");
            meta_add_string(list, json_span(json_array_get(value, i)));
        }
    } else if (!json_is_null(value)) {
        return fail(err, "expected a string or a list of strings");
    }
    return true;
}

bool edit_from_json(struct meta *meta, const char *path, struct error *err)
{
    json_t *object = json_read(path, err), *value;
    const char *key;
    bool ok = object != NULL;
    json_object_foreach (object, key, value)
        ok = ok && (set_from_json(meta, key, value, err) || fail_in(err, "%s: %s", path, key));
    json_decref(object);
    return ok;
}

bool chat_template_load(const char *path, struct text *text, struct error *err)
{
    struct text contents = {0};
    bool ok = file_load(path, MAX_TEMPLATE, &contents, err) &&
              ((utf8_valid(text_span(&contents)) && strlen(contents.data) == contents.size) ||
               fail(err, "%s: is not UTF-8", path));
    if (ok)
        text_add_replacing(text, utf8_without_mark(text_span(&contents)), "\r\n", "\n");
    text_free(&contents);
    return ok;
}
