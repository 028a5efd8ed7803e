#include "formats/gguf.h"

#include "common/cursor.h"

#define MAX_HEADER (200 * MIB)
#define MAX_KEYS 4096
#define MAX_KEY_LENGTH 1024
#define MAX_TENSORS (1 << 18)

bool gguf_has_magic(const struct file *file)
{
    char magic[4];
    struct error ignored;
    return file_read(file, 0, sizeof magic, magic, &ignored) && memcmp(magic, "GGUF", sizeof magic) == 0;
}

/* `name` has room for `limit` bytes and a NUL. */
static bool read_name(struct cursor *cursor, char *name, int limit, struct error *err)
{
    uint64_t size;
    if (!cursor_read(cursor, &size, sizeof size, err))
        return false;
    if (size > (uint64_t)limit)
        return fail(err, "a name of %" PRIu64 " bytes is past the limit of %d", size, limit);
    name[size] = '\0';
    return cursor_read(cursor, name, (int64_t)size, err) &&
           ((size && strlen(name) == size) || fail(err, "a name is empty or holds a NUL"));
}

static bool read_items(struct cursor *cursor, struct meta_entry *entry, uint64_t count, struct error *err)
{
    int size = meta_type_size(entry->type);
    if (!cursor_check(cursor, count, size, err))
        return false;
    entry->count = (int64_t)count;
    if (entry->type != META_STRING)
        return cursor_append(cursor, &entry->bytes, count * (uint64_t)size, err);

    for (uint64_t i = 0; i < count; i++) {
        uint64_t length;
        if (!cursor_read(cursor, &length, sizeof length, err))
            return false;
        text_add(&entry->bytes, &length, sizeof length);
        if (!cursor_append(cursor, &entry->bytes, length, err))
            return false;
    }
    return true;
}

static bool read_value(struct cursor *cursor, const char *key, struct meta *meta, struct error *err)
{
    uint32_t type;
    uint64_t count = 1;
    if (!cursor_read(cursor, &type, sizeof type, err))
        return false;
    bool is_array = type == META_ARRAY;
    if (is_array && !(cursor_read(cursor, &type, sizeof type, err) && cursor_read(cursor, &count, sizeof count, err)))
        return false;
    if (type == META_ARRAY)
        return fail(err, "nested arrays are not supported");
    if (type >= META_TYPE_COUNT)
        return fail(err, "unknown value type %" PRIu32, type);
    if (meta_find(meta, key))
        return fail(err, "the key is stored twice");
    return read_items(cursor, meta_put(meta, key, type, is_array), count, err);
}

static bool read_record(struct cursor *cursor, struct stored_tensor *tensor, struct error *err)
{
    uint32_t rank, type;
    if (!cursor_read(cursor, &rank, sizeof rank, err))
        return false;
    if (rank > 4)
        return fail(err, "has %" PRIu32 " dimensions; the limit is 4", rank);
    tensor->shape = shape_of((int)rank, 1, 1, 1);
    if (!cursor_read(cursor, tensor->shape.dims, 8 * (int64_t)rank, err) ||
        !cursor_read(cursor, &type, sizeof type, err) ||
        !cursor_read(cursor, &tensor->offset, sizeof tensor->offset, err))
        return false;

    if (shape_size(&tensor->shape) <= 0)
        return fail(err, "the shape is empty or past the limits");
    if (type >= GGML_TYPE_COUNT || !type_name((enum type)type))
        return fail(err, "has type %" PRIu32 ", which is retired or belongs to a fork of ggml", type);
    tensor->type = (enum type)type;
    if (tensor->shape.dims[0] % type_traits[type].block)
        return fail(err, "a row of %" PRId64 " is not whole %s blocks", tensor->shape.dims[0], type_name(tensor->type));
    return true;
}

/* Checks that the tensors from `first` on lie end to end inside the file, and makes their offsets absolute. */
static bool place_tensors(const struct cursor *cursor, const struct meta *meta, struct store *store, int first,
                          struct error *err)
{
    uint32_t alignment = GGUF_ALIGNMENT;
    if (!meta_read(meta, "general.alignment", META_U32, &alignment, err))
        return false;
    if (__builtin_popcount(alignment) != 1)
        return fail(err, "general.alignment is not a power of two");

    int64_t data_at = round_up(cursor->at, alignment), next = 0;
    for (int i = first; i < store->count; i++) {
        struct stored_tensor *tensor = &store->tensors[i];
        if (tensor->offset != next)
            return fail(err, "%s: is at offset %" PRId64 ", expected %" PRId64, tensor->name, tensor->offset, next);
        int64_t size = type_bytes(tensor->type, shape_size(&tensor->shape));
        tensor->offset += data_at;
        if (tensor->offset + size > cursor->file->size)
            return fail(err, "is cut short: its %" PRId64 " bytes end before tensor %s does; download it again",
                        cursor->file->size, tensor->name);
        next += round_up(size, alignment);
    }
    return true;
}

static bool read_header(struct cursor *cursor, struct meta *meta, struct store *store, struct error *err)
{
    struct {
        uint32_t magic, version;
        uint64_t tensors, keys;
    } start;
    if (!gguf_has_magic(cursor->file))
        return fail(err, "is not a GGUF file; for a checkpoint, give its folder");
    if (!cursor_read(cursor, &start, sizeof start, err))
        return false;
    if (start.version != 2 && start.version != 3)
        return (start.version & 0xFFFF) ? fail(err, "GGUF version %" PRIu32 " is not supported", start.version)
                                        : fail(err, "big-endian GGUF is not supported");
    if (start.keys > MAX_KEYS || start.tensors > MAX_TENSORS)
        return fail(err, "claims %" PRIu64 " keys and %" PRIu64 " tensors; the limits are %d and %d", start.keys,
                    start.tensors, MAX_KEYS, MAX_TENSORS);

    char name[MAX_KEY_LENGTH + 1];
    for (uint64_t i = 0; i < start.keys; i++)
        if (!read_name(cursor, name, MAX_KEY_LENGTH, err) ||
            !(read_value(cursor, name, meta, err) || fail_in(err, "%s", name)))
            return false;

    int first = store->count;
    for (uint64_t i = 0; i < start.tensors; i++) {
        struct stored_tensor tensor = {.file = cursor->file};
        if (!read_name(cursor, name, GGUF_MAX_NAME, err))
            return false;
        if (!read_record(cursor, &tensor, err) || !store_add(store, name, tensor, err))
            return fail_in(err, "%s", name);
    }
    return place_tensors(cursor, meta, store, first, err);
}

bool gguf_read(const struct file *file, struct meta *meta, struct store *store, struct error *err)
{
    struct cursor cursor = {.file = file, .limit = MAX_HEADER};
    return read_header(&cursor, meta, store, err) || fail_in(err, "%s", file->path);
}
