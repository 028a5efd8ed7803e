/* Split sets: every shard is a whole GGUF, and only the first has the model's metadata. */
#include "formats/gguf.h"

#include "common/memory.h"

#include <stdlib.h>

struct split {
    uint16_t index, count;
    int32_t tensors;
};

char *gguf_shard_path(struct span prefix, int index, int count)
{
    return alloc_printf("%.*s-%05d-of-%05d.gguf", (int)prefix.size, prefix.data, index + 1, count);
}

static bool read_shard(const char *path, struct file_set *files, struct meta *meta, struct store *store,
                       struct split *split, struct error *err)
{
    const struct file *file = file_set_open(files, path, err);
    if (!file || !gguf_read(file, meta, store, err))
        return false;
    return (meta_read(meta, "split.no", META_U16, &split->index, err) &&
            meta_read(meta, "split.count", META_U16, &split->count, err) &&
            meta_read(meta, "split.tensors.count", META_I32, &split->tensors, err)) ||
           fail_in(err, "%s", path);
}

static bool read_later_shard(struct span prefix, struct split expected, struct file_set *files, struct store *store,
                             struct error *err)
{
    char *path = gguf_shard_path(prefix, expected.index, expected.count);
    struct meta meta = {0};
    struct split found = {0};
    bool ok = read_shard(path, files, &meta, store, &found, err) &&
              (memcmp(&found, &expected, sizeof found) == 0 || fail(err, "%s: belongs to another split set", path));
    meta_free(&meta);
    free(path);
    return ok;
}

static bool read_later_shards(const char *path, struct split split, struct file_set *files, struct store *store,
                              struct error *err)
{
    char *suffix = gguf_shard_path(span_of(""), 0, split.count);
    bool named_first = span_ends(span_of(path), suffix);
    struct span prefix = {path, strlen(path) - strlen(suffix)};
    free(suffix);
    if (split.index != 0 || !named_first)
        return fail(err, "%s: is shard %d of %d; give the one named *-00001-of-%05d.gguf", path, split.index + 1,
                    split.count, split.count);

    bool ok = true;
    error_set(err, false, "%s: the split set is incomplete:", path);
    for (int i = 1; i < split.count; i++) {
        struct error cause;
        split.index = (uint16_t)i;
        if (!read_later_shard(prefix, split, files, store, &cause)) {
            error_append(err, "\n  %s", cause.text);
            ok = false;
        }
    }
    return ok && (store->count == split.tensors ||
                  fail(err, "%s: the set has %d tensors, not the %d it announces", path, store->count, split.tensors));
}

bool gguf_read_set(const char *path, struct file_set *files, struct meta *meta, struct store *store, struct error *err)
{
    struct split split = {0};
    if (!read_shard(path, files, meta, store, &split, err))
        return false;
    meta_remove(meta, "split.no");
    meta_remove(meta, "split.count");
    meta_remove(meta, "split.tensors.count");
    meta_remove(meta, "general.alignment");
    return split.count <= 1 || read_later_shards(path, split, files, store, err);
}
