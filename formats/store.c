#include "formats/store.h"

#include "common/memory.h"

#include <stdckdint.h>
#include <stdio.h>
#include <stdlib.h>

struct shape shape_of(int rank, int64_t columns, int64_t rows, int64_t matrices)
{
    return (struct shape){rank, {columns, rows, matrices, 1, 1, 1, 1, 1}};
}

int64_t shape_size(const struct shape *shape)
{
    int64_t size = 1;
    for (int i = 0; i < shape->rank; i++) {
        int64_t dim = shape->dims[i];
        if (dim < 0 || dim > MAX_DIMENSION || ckd_mul(&size, size, dim) || size > (int64_t)1 << 48)
            return -1;
    }
    return size;
}

bool shape_equal(const struct shape *a, const struct shape *b)
{
    return memcmp(a->dims, b->dims, sizeof a->dims) == 0;
}

struct shape_text shape_text(const struct shape *shape)
{
    struct shape_text out = {"1"};
    size_t used = 0;
    for (int i = shape->rank - 1; i >= 0; i--)
        used +=
            (size_t)snprintf(out.text + used, sizeof out.text - used, "%" PRId64 "%s", shape->dims[i], i ? "x" : "");
    return out;
}

json_t *shape_json(const struct shape *shape)
{
    json_t *dims = json_array();
    for (int i = shape->rank - 1; i >= 0; i--)
        json_array_append_new(dims, json_integer(shape->dims[i]));
    return dims;
}

struct span stored_top_module(const struct stored_tensor *tensor)
{
    struct span first = {tensor->name, strcspn(tensor->name, ".")};
    if (!choices_have("model|thinker", first) || !first.data[first.size])
        return first;
    const char *second = first.data + first.size + 1;
    return (struct span){second, strcspn(second, ".")};
}

bool store_add(struct store *store, const char *name, struct stored_tensor tensor, struct error *err)
{
    const struct stored_tensor *twin = store_find(store, name);
    if (twin)
        return fail(err, "is stored twice; it is also in %s", twin->file->path);
    tensor.name = alloc_printf("%s", name);
    map_add(&store->by_name, span_of(tensor.name), store->count);
    APPEND(store->tensors, store->count, tensor);
    return true;
}

struct stored_tensor *store_find(const struct store *store, const char *name)
{
    int32_t index = map_find(&store->by_name, span_of(name));
    return index < 0 ? NULL : &store->tensors[index];
}

bool store_check_claimed(const struct store *store, const char *architecture, struct error *err)
{
    enum { NAMED = 4 };
    int count = 0;
    for (const struct stored_tensor *tensor = store->tensors; tensor && tensor < store->tensors + store->count;
         tensor++) {
        if (tensor->claimed || count++ >= NAMED)
            continue;
        if (count == 1)
            error_set(err, false, "%s: a %s model with these settings has no use for tensor", tensor->file->path,
                      architecture);
        error_append(err, "%s %s", count > 1 ? "," : "", tensor->name);
    }
    if (count > NAMED)
        error_append(err, " and %d more", count - NAMED);
    return count == 0;
}

void store_add_metadata(struct store *store, json_t *metadata)
{
    if (!store->metadata)
        store->metadata = json_object();
    json_object_update(store->metadata, metadata);
}

void store_free(struct store *store)
{
    json_decref(store->metadata);
    for (int i = 0; i < store->count; i++)
        free(store->tensors[i].name);
    free(store->tensors);
    map_free(&store->by_name);
    *store = (struct store){0};
}
