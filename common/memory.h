/* Allocation. Bookkeeping, whose size the input limits bound, cannot fail; buffers for weights and activations can. */
#ifndef INGOT_COMMON_MEMORY_H
#define INGOT_COMMON_MEMORY_H

#include "common/error.h"

#include <stdarg.h>

/* These end the process when memory runs out. Release their results with free(). */
void *alloc_zeroed(size_t count, size_t size) __attribute__((returns_nonnull));
void *alloc_resized(void *memory, size_t count, size_t size) __attribute__((returns_nonnull));
char *alloc_printf(const char *format, ...) PRINTF(1, 2) __attribute__((returns_nonnull));
char *alloc_vprintf(const char *format, va_list args) PRINTF(1, 0) __attribute__((returns_nonnull));

/* Makes room for item number `count` in an array that has only ever grown one item at a time. */
void *array_grow(void *items, size_t count, size_t size) __attribute__((returns_nonnull));

#define APPEND(items, count, ...)                                         \
    do {                                                                  \
        (items) = array_grow(items, (size_t)(count), sizeof((items)[0])); \
        (items)[(count)++] = __VA_ARGS__;                                 \
    } while (0)

/* Allocations that are all released together. */
struct arena {
    void **items;
    int64_t count;
};

/* Takes over `memory`, and returns it. */
void *arena_keep(struct arena *arena, void *memory);
void *arena_copy(struct arena *arena, const void *bytes, size_t size);
void arena_free(struct arena *arena);

/* Uninitialised room for the length of a call, or NULL. Release it with free(). */
void *alloc_scratch(int64_t size, struct error *err);

/* Reusable scratch space, aligned for any vector. */
struct buffer {
    void *data;
    size_t size;
};

/* Ensures at least `size` bytes. Growing discards the contents. */
bool buffer_reserve(struct buffer *buffer, int64_t size, struct error *err);
void buffer_free(struct buffer *buffer);

#endif
