#include "common/cursor.h"

bool cursor_check(const struct cursor *cursor, uint64_t count, int64_t size, struct error *err)
{
    if (count > (uint64_t)(MAX(cursor->file->size - cursor->at, 0) / size))
        return fail(err, "is cut short or corrupt: the field at byte %" PRId64 " runs past the end", cursor->at);
    if (count > (uint64_t)(MAX(cursor->limit - cursor->at, 0) / size))
        return fail(err, "the header is larger than the limit of %" PRId64 " MiB", cursor->limit / MIB);
    return true;
}

/* Takes up to `wanted` bytes, and at least one. */
static bool take(struct cursor *cursor, int64_t wanted, struct span *piece, struct error *err)
{
    if (cursor->at < cursor->window_at || cursor->at >= cursor->window_at + cursor->window_size) {
        cursor->window_at = cursor->at;
        cursor->window_size = MIN((int64_t)sizeof cursor->window, cursor->file->size - cursor->at);
        if (!file_read(cursor->file, cursor->at, cursor->window_size, cursor->window, err))
            return false;
    }
    int64_t skip = cursor->at - cursor->window_at;
    *piece = (struct span){cursor->window + skip, (size_t)MIN(wanted, cursor->window_size - skip)};
    cursor->at += (int64_t)piece->size;
    return true;
}

bool cursor_read(struct cursor *cursor, void *into, int64_t size, struct error *err)
{
    if (!cursor_check(cursor, (uint64_t)size, 1, err))
        return false;
    struct span piece;
    for (int64_t done = 0; done < size; done += (int64_t)piece.size) {
        if (!take(cursor, size - done, &piece, err))
            return false;
        memcpy((char *)into + done, piece.data, piece.size);
    }
    return true;
}

bool cursor_append(struct cursor *cursor, struct text *to, uint64_t size, struct error *err)
{
    if (!cursor_check(cursor, size, 1, err))
        return false;
    text_add(to, "", 0);
    struct span piece;
    for (uint64_t done = 0; done < size; done += piece.size) {
        if (!take(cursor, (int64_t)(size - done), &piece, err))
            return false;
        text_add(to, piece.data, piece.size);
    }
    return true;
}
