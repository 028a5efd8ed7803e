/* Buffered, bounds-checked reading of a binary header. Errors do not name the file. */
#ifndef INGOT_COMMON_CURSOR_H
#define INGOT_COMMON_CURSOR_H

#include "common/file.h"

struct cursor {
    const struct file *file;
    int64_t at;    /* the next byte; may be moved freely */
    int64_t limit; /* no read goes past it, whatever the file's size */
    int64_t window_at, window_size;
    char window[1 << 16];
};

/* Checks that `count` items of `size` bytes could follow, before anything is allocated for them. */
bool cursor_check(const struct cursor *cursor, uint64_t count, int64_t size, struct error *err);

bool cursor_read(struct cursor *cursor, void *into, int64_t size, struct error *err);
bool cursor_append(struct cursor *cursor, struct text *to, uint64_t size, struct error *err);

#endif
