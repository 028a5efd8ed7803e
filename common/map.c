#include "common/map.h"

#include "common/memory.h"

#include <stdlib.h>
#include <xxhash.h>

struct map_slot {
    struct span key;
    uint32_t hash; /* never 0 in a used slot */
    int32_t value;
};

static uint32_t hash_of(struct span key)
{
    return (uint32_t)XXH3_64bits(key.data, key.size) | 0x80000000U;
}

/* The slot that holds the key, or the free one where it belongs. */
static struct map_slot *locate(const struct map *map, struct span key, uint32_t hash)
{
    for (size_t i = hash;; i++) {
        struct map_slot *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->hash || (slot->hash == hash && span_equal(slot->key, key)))
            return slot;
    }
}

static void grow(struct map *map)
{
    struct map old = *map;
    map->capacity = MAX(2 * old.capacity, 64);
    map->slots = alloc_zeroed(map->capacity, sizeof *map->slots);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].hash)
            *locate(map, old.slots[i].key, old.slots[i].hash) = old.slots[i];
    free(old.slots);
}

bool map_add(struct map *map, struct span key, int32_t value)
{
    if (3 * map->count >= 2 * map->capacity)
        grow(map);
    uint32_t hash = hash_of(key);
    struct map_slot *slot = locate(map, key, hash);
    if (slot->hash)
        return false;
    *slot = (struct map_slot){key, hash, value};
    map->count++;
    return true;
}

int32_t map_find(const struct map *map, struct span key)
{
    if (!map->count)
        return -1;
    const struct map_slot *slot = locate(map, key, hash_of(key));
    return slot->hash ? slot->value : -1;
}

void map_free(struct map *map)
{
    free(map->slots);
    *map = (struct map){0};
}
