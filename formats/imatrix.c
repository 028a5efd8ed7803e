#include "formats/imatrix.h"

#include "common/cursor.h"
#include "common/memory.h"
#include "formats/gguf.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_LEGACY_ENTRIES (1 << 18)

static bool read_gguf_form(struct imatrix *imatrix, struct error *err)
{
    struct meta *meta = &imatrix->meta;
    const struct meta_entry *datasets = NULL;
    bool ok = gguf_read(imatrix->file, meta, &imatrix->store, err) &&
              ((meta_expect(meta, IMATRIX_DATASETS, META_STRING, true, &datasets, err) &&
                meta_read(meta, IMATRIX_CHUNK_COUNT, META_U32, &imatrix->chunks, err) &&
                (datasets || fail(err, "is a GGUF file but not an importance matrix"))) ||
               fail_in(err, "%s", imatrix->file->path));
    if (ok && datasets->count) {
        struct span first = meta_next_string(datasets, &(size_t){0});
        imatrix->dataset = alloc_printf("%.*s", (int)first.size, first.data);
    }
    for (int i = 0; i < imatrix->store.count; i++)
        imatrix->entry_count += span_ends(span_of(imatrix->store.tensors[i].name), IMATRIX_SUMS);
    return ok;
}

static bool read_count(struct cursor *cursor, int32_t least, int32_t most, int32_t *count, struct error *err)
{
    return cursor_read(cursor, count, sizeof *count, err) &&
           ((*count >= least && *count <= most) ||
            fail(err, "is not an importance matrix: the count at byte %" PRId64 " is out of range", cursor->at - 4));
}

static bool read_legacy_name(struct cursor *cursor, char name[IMATRIX_MAX_LEGACY_NAME + 1], struct error *err)
{
    int32_t size;
    if (!read_count(cursor, 0, IMATRIX_MAX_LEGACY_NAME, &size, err))
        return false;
    name[size] = '\0';
    return cursor_read(cursor, name, size, err);
}

/* i32 entries; each: name, i32 calls, i32 count, f32 values; then optionally i32 chunks and the dataset's name. */
static bool read_legacy_form(struct imatrix *imatrix, struct error *err)
{
    struct cursor cursor = {.file = imatrix->file, .limit = INT64_MAX};
    char name[IMATRIX_MAX_LEGACY_NAME + 1];
    imatrix->legacy = true;
    if (!read_count(&cursor, 1, MAX_LEGACY_ENTRIES, &imatrix->entry_count, err))
        return false;
    for (int i = 0; i < imatrix->entry_count; i++) {
        int32_t calls, count;
        if (!read_legacy_name(&cursor, name, err) || !read_count(&cursor, 0, INT32_MAX, &calls, err) ||
            !read_count(&cursor, 1, INT32_MAX, &count, err) || !cursor_check(&cursor, (uint64_t)count, 4, err))
            return false;
        struct stored_tensor values = {
            .file = imatrix->file, .offset = cursor.at, .type = TYPE_F32, .shape = shape_of(1, count, 1, 1)};
        if (!store_add(&imatrix->store, name, values, err))
            return fail_in(err, "%s", name);
        cursor.at += 4 * (int64_t)count;
    }
    if (cursor.at == imatrix->file->size)
        return true;
    if (!read_count(&cursor, 0, INT32_MAX, &imatrix->chunks, err) || !read_legacy_name(&cursor, name, err))
        return false;
    imatrix->dataset = alloc_printf("%s", name);
    return true;
}

static bool check_values(const struct stored_tensor *tensor, struct error *err)
{
    if (tensor->type != TYPE_F32)
        return fail(err, "is %s, expected F32", type_name(tensor->type));
    float piece[8192];
    int64_t total = shape_size(&tensor->shape);
    for (int64_t done = 0; done < total; done += (int64_t)COUNT_OF(piece)) {
        int64_t count = MIN((int64_t)COUNT_OF(piece), total - done);
        if (!file_read(tensor->file, tensor->offset + 4 * done, 4 * count, piece, err))
            return false;
        for (int64_t i = 0; i < count; i++)
            if (!(piece[i] >= 0 && piece[i] <= FLT_MAX))
                return fail(err, "value %" PRId64 " is %g; make the importance matrix again", done + i, piece[i]);
    }
    return true;
}

bool imatrix_open(struct imatrix *imatrix, const char *path, struct file_set *files, struct error *err)
{
    imatrix->file = file_set_open(files, path, err);
    if (!imatrix->file)
        return false;
    bool ok = gguf_has_magic(imatrix->file) ? read_gguf_form(imatrix, err)
                                            : read_legacy_form(imatrix, err) || fail_in(err, "%s", path);
    for (int i = 0; ok && i < imatrix->store.count; i++) {
        const struct stored_tensor *tensor = &imatrix->store.tensors[i];
        struct span name = span_of(tensor->name);
        bool used = imatrix->legacy || span_ends(name, IMATRIX_SUMS) || span_ends(name, IMATRIX_COUNTS);
        ok = !used || check_values(tensor, err) || fail_in(err, "%s: %s", path, tensor->name);
    }
    return ok;
}

static const struct stored_tensor *find_part(const struct imatrix *imatrix, const char *name, const char *suffix)
{
    char full[2 * GGUF_MAX_NAME];
    snprintf(full, sizeof full, "%s%s", name, suffix);
    return store_find(&imatrix->store, full);
}

bool imatrix_find(const struct imatrix *imatrix, const char *name, const struct shape *shape,
                  struct imatrix_entry *entry, struct error *err)
{
    entry->sums = find_part(imatrix, name, imatrix->legacy ? "" : IMATRIX_SUMS);
    entry->counts = find_part(imatrix, name, IMATRIX_COUNTS);
    if (!entry->sums)
        return true;
    int64_t expected = shape->dims[0] * shape->dims[2], found = shape_size(&entry->sums->shape);
    if (found != expected)
        return fail(err, "%s: %s: has %" PRId64 " values, expected %" PRId64 "; it was made for another model",
                    imatrix->file->path, name, found, expected);
    return imatrix->legacy ||
           (entry->counts &&
            (shape_size(&entry->counts->shape) == shape->dims[2] || shape_size(&entry->counts->shape) == 1)) ||
           fail(err, "%s: %s: its counts are missing or of the wrong length", imatrix->file->path, name);
}

bool imatrix_read(const struct imatrix_entry *entry, int expert, int64_t columns, float *values, bool *reached,
                  struct error *err)
{
    const struct file *file = entry->sums->file;
    float count = 1;
    if (!file_read(file, entry->sums->offset + 4 * columns * expert, 4 * columns, values, err) ||
        (entry->counts &&
         !file_read(file, entry->counts->offset + 4 * MIN(expert, shape_size(&entry->counts->shape) - 1), 4, &count,
                    err)))
        return false;

    bool varies = false; /* the legacy format stores a constant for an expert that was never used */
    for (int64_t i = 0; i < columns; i++)
        varies |= values[i] != values[0];
    *reached = count > 0 && varies;
    return true;
}

bool imatrix_read_calls(const struct stored_tensor *values, int32_t *calls, struct error *err)
{
    return file_read(values->file, values->offset - 8, sizeof *calls, calls, err);
}

void imatrix_close(struct imatrix *imatrix)
{
    meta_free(&imatrix->meta);
    store_free(&imatrix->store);
    free(imatrix->dataset);
    *imatrix = (struct imatrix){0};
}
