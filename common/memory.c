#include "common/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static void *checked(void *memory)
{
    if (!memory) {
        fputs("ingot: out of memory\n", stderr);
        _Exit(1);
    }
    return memory;
}

void *alloc_zeroed(size_t count, size_t size)
{
    return checked(calloc(MAX(count, 1), size));
}

void *alloc_resized(void *memory, size_t count, size_t size)
{
    return checked(reallocarray(memory, MAX(count, 1), size));
}

char *alloc_vprintf(const char *format, va_list args)
{
    char *text = NULL;
    return checked(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *alloc_printf(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = alloc_vprintf(format, args);
    va_end(args);
    return text;
}

void *array_grow(void *items, size_t count, size_t size)
{
    bool full = (count & (count - 1)) == 0; /* capacities are powers of two */
    return full ? alloc_resized(items, 2 * count, size) : items;
}

void *arena_keep(struct arena *arena, void *memory)
{
    APPEND(arena->items, arena->count, memory);
    return memory;
}

void *arena_copy(struct arena *arena, const void *bytes, size_t size)
{
    return memcpy(arena_keep(arena, alloc_zeroed(size, 1)), bytes, size);
}

void arena_free(struct arena *arena)
{
    for (int64_t i = 0; i < arena->count; i++)
        free(arena->items[i]);
    free(arena->items);
    *arena = (struct arena){0};
}

void *alloc_scratch(int64_t size, struct error *err)
{
    void *memory = malloc((size_t)MAX(size, 1));
    if (!memory)
        error_set(err, false, "out of memory: cannot allocate %" PRId64 " MB", size / MIB);
    return memory;
}

bool buffer_reserve(struct buffer *buffer, int64_t size, struct error *err)
{
    if (buffer->data && (size_t)size <= buffer->size)
        return true;
    buffer_free(buffer);

    /* Huge pages spare the matrix kernels a TLB miss on every row. */
    int64_t alignment = size >= MIB ? 2 * MIB : 64;
    size_t rounded = (size_t)round_up(MAX(size, 1), alignment);
    buffer->data = aligned_alloc((size_t)alignment, rounded);
    if (!buffer->data)
        return fail(err, "out of memory: cannot allocate %" PRId64 " MB", size / MIB);
    if (size >= MIB)
        madvise(buffer->data, rounded, MADV_HUGEPAGE);
    buffer->size = rounded;
    return true;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}
