/* A hash table from byte strings to indices. Keys are borrowed and must outlive it. */
#ifndef INGOT_COMMON_MAP_H
#define INGOT_COMMON_MAP_H

#include "common/text.h"

struct map {
    struct map_slot *slots;
    size_t capacity, count;
};

/* Adds a non-negative value. Returns false, and keeps the old value, if the key is already there. */
bool map_add(struct map *map, struct span key, int32_t value);

/* Returns -1 for an absent key. */
int32_t map_find(const struct map *map, struct span key);

void map_free(struct map *map);

#endif
