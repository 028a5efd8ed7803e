#include "formats/safetensors.h"

#include "common/cursor.h"
#include "common/json.h"
#include "common/memory.h"

#include <stdio.h>
#include <stdlib.h>

struct extent {
    int64_t begin, end;
};

static int dtype_bits(const char *dtype)
{
    static const struct {
        const char *names;
        int bits;
    } sizes[] = {
        {"BF16|F16|I16|U16", 16}, {"F32|I32|U32", 32}, {"F8_E4M3|F8_E5M2|F8_E8M0|I8|U8|BOOL", 8},
        {"F64|I64|U64|C64", 64},  {"F4", 4},
    };
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (choices_have(sizes[i].names, span_of(dtype)))
            return sizes[i].bits;
    return 0;
}

static bool read_shape(const json_t *list, struct shape *shape, struct error *err)
{
    if (!json_is_array(list) || json_array_size(list) > MAX_RANK)
        return fail(err, "the shape is not a list of at most %d dimensions", MAX_RANK);
    *shape = shape_of((int)json_array_size(list), 1, 1, 1);
    for (int i = 0; i < shape->rank; i++) {
        const json_t *dim = json_array_get(list, (size_t)(shape->rank - 1 - i));
        shape->dims[i] = json_is_integer(dim) ? json_integer_value(dim) : -1;
    }
    return shape_size(shape) >= 0 || fail(err, "the shape is invalid or past the limits");
}

static bool read_entry(const json_t *entry, struct stored_tensor *tensor, struct extent *extent, struct error *err)
{
    const char *dtype = json_text(entry, "dtype");
    int bits = dtype_bits(dtype);
    if (!bits)
        return fail(err, "unknown dtype '%s'", dtype);
    snprintf(tensor->dtype, sizeof tensor->dtype, "%s", dtype);
    tensor->type = type_from_name(dtype);
    if (!read_shape(json_object_get(entry, "shape"), &tensor->shape, err))
        return false;

    json_int_t begin, end;
    if (json_unpack(json_object_get(entry, "data_offsets"), "[II!]", &begin, &end) != 0 || begin < 0 || end < begin ||
        end > INT64_MAX / 2 || end - begin != shape_size(&tensor->shape) * bits / 8)
        return fail(err, "the data offsets do not fit a %s tensor of %s", dtype, shape_text(&tensor->shape).text);
    *extent = (struct extent){begin, end};
    tensor->offset += begin;
    tensor->bytes = end - begin;
    return true;
}

static int by_position(const void *a, const void *b)
{
    const struct extent *x = a, *y = b;
    return x->begin != y->begin ? (x->begin > y->begin) - (x->begin < y->begin) : (x->end > y->end) - (x->end < y->end);
}

static bool check_extents(struct extent *extents, size_t count, int64_t data_at, int64_t file_size, struct error *err)
{
    qsort(extents, count, sizeof *extents, by_position);
    int64_t end = 0;
    for (size_t i = 0; i < count; end = extents[i++].end)
        if (extents[i].begin < end)
            return fail(err, "is corrupt: two tensors overlap at byte %" PRId64, data_at + extents[i].begin);
    return data_at + end <= file_size ||
           fail(err, "is cut short: %" PRId64 " of %" PRId64 " bytes; download it again", file_size, data_at + end);
}

static bool read_entries(json_t *header, const struct file *file, int64_t data_at, struct store *store,
                         struct error *err)
{
    struct extent *extents = alloc_zeroed(json_object_size(header), sizeof *extents);
    size_t count = 0;
    bool ok = true;
    const char *name;
    json_t *entry;
    store_add_metadata(store, json_object_get(header, "__metadata__"));
    json_object_del(header, "__metadata__");
    json_object_foreach (header, name, entry) {
        struct stored_tensor tensor = {.file = file, .offset = data_at};
        ok = ok && ((read_entry(entry, &tensor, &extents[count++], err) && store_add(store, name, tensor, err)) ||
                    fail_in(err, "%s", name));
    }
    ok = ok && check_extents(extents, count, data_at, file->size, err);
    free(extents);
    return ok;
}

bool safetensors_read(const struct file *file, struct store *store, struct error *err)
{
    struct cursor cursor = {.file = file, .limit = JSON_MAX_BYTES};
    struct text text = {0};
    uint64_t size;
    bool ok = cursor_read(&cursor, &size, sizeof size, err) && cursor_append(&cursor, &text, size, err);
    json_t *header = ok ? json_parse(text_span(&text), JSON_REJECT_DUPLICATES, err) : NULL;
    ok = header && read_entries(header, file, cursor.at, store, err);
    json_decref(header);
    text_free(&text);
    return ok || fail_in(err, "%s", file->path);
}
