#include "formats/meta.h"

#include "common/memory.h"

#include <stdlib.h>

static const struct {
    const char *name;
    int size;
} types[META_TYPE_COUNT] = {
    {"u8", 1},   {"i8", 1},     {"u16", 2},   {"i16", 2}, {"u32", 4}, {"i32", 4}, {"f32", 4},
    {"bool", 1}, {"string", 8}, {"array", 0}, {"u64", 8}, {"i64", 8}, {"f64", 8},
};

const char *meta_type_name(enum meta_type type)
{
    return types[type].name;
}

int meta_type_size(enum meta_type type)
{
    return types[type].size;
}

bool meta_type_is_integer(enum meta_type type)
{
    return type <= META_I32 || type == META_U64 || type == META_I64;
}

static int index_of(const struct meta *meta, const char *key)
{
    for (int i = 0; i < meta->count; i++)
        if (strcmp(meta->entries[i].key, key) == 0)
            return i;
    return -1;
}

const struct meta_entry *meta_find(const struct meta *meta, const char *key)
{
    int index = index_of(meta, key);
    return index < 0 ? NULL : &meta->entries[index];
}

bool meta_expect(const struct meta *meta, const char *key, enum meta_type type, bool is_array,
                 const struct meta_entry **entry, struct error *err)
{
    const struct meta_entry *found = *entry = meta_find(meta, key);
    if (!found || (found->type == type && found->is_array == is_array))
        return true;
    return fail(err, "%s: expected %s%s, found %s%s", key, meta_type_name(type), is_array ? "[]" : "",
                meta_type_name(found->type), found->is_array ? "[]" : "");
}

bool meta_read(const struct meta *meta, const char *key, enum meta_type type, void *value, struct error *err)
{
    const struct meta_entry *entry;
    if (!meta_expect(meta, key, type, false, &entry, err))
        return false;
    if (entry && type == META_BOOL)
        *(bool *)value = entry->bytes.data[0] != 0;
    else if (entry)
        memcpy(value, entry->bytes.data, (size_t)meta_type_size(type));
    return true;
}

const char *meta_string(const struct meta *meta, const char *key)
{
    const struct meta_entry *entry = meta_find(meta, key);
    return entry && entry->type == META_STRING && !entry->is_array ? entry->bytes.data + sizeof(uint64_t) : "";
}

int64_t meta_integer(const struct meta_entry *entry, int64_t index)
{
    int size = meta_type_size(entry->type), spare_bits = 64 - 8 * size;
    uint64_t value = 0;
    memcpy(&value, entry->bytes.data + index * size, (size_t)size);
    bool is_signed = meta_type_name(entry->type)[0] == 'i';
    return is_signed ? (int64_t)(value << spare_bits) >> spare_bits : (int64_t)value;
}

double meta_real(const struct meta_entry *entry, int64_t index)
{
    union {
        int64_t bits;
        float f32;
        double f64;
    } item = {.bits = meta_integer(entry, index)};
    return entry->type == META_F32 ? item.f32 : entry->type == META_F64 ? item.f64 : (double)item.bits;
}

struct span meta_next_string(const struct meta_entry *entry, size_t *at)
{
    uint64_t size;
    memcpy(&size, entry->bytes.data + *at, sizeof size);
    *at += sizeof size + size;
    return (struct span){entry->bytes.data + *at - size, size};
}

struct meta_entry *meta_put(struct meta *meta, const char *key, enum meta_type type, bool is_array)
{
    int index = index_of(meta, key);
    if (index < 0) {
        index = meta->count;
        APPEND(meta->entries, meta->count, (struct meta_entry){.key = alloc_printf("%s", key)});
    }
    struct meta_entry *entry = &meta->entries[index];
    text_free(&entry->bytes);
    *entry = (struct meta_entry){.key = entry->key, .type = type, .is_array = is_array};
    return entry;
}

void meta_add(struct meta_entry *entry, const void *item)
{
    text_add(&entry->bytes, item, (size_t)meta_type_size(entry->type));
    entry->count++;
}

void meta_add_string(struct meta_entry *entry, struct span string)
{
    meta_add(entry, &(uint64_t){string.size});
    text_add(&entry->bytes, string.data, string.size);
}

void meta_set(struct meta *meta, const char *key, enum meta_type type, const void *value)
{
    meta_add(meta_put(meta, key, type, false), value);
}

void meta_set_u32(struct meta *meta, const char *key, int64_t value)
{
    meta_set(meta, key, META_U32, &(uint32_t){(uint32_t)value});
}

void meta_set_string(struct meta *meta, const char *key, struct span value)
{
    meta_add_string(meta_put(meta, key, META_STRING, false), value);
}

static void free_entry(struct meta_entry *entry)
{
    free(entry->key);
    text_free(&entry->bytes);
}

bool meta_remove(struct meta *meta, const char *key)
{
    int index = index_of(meta, key);
    if (index < 0)
        return false;
    struct meta_entry *entry = &meta->entries[index];
    free_entry(entry);
    memmove(entry, entry + 1, (size_t)(--meta->count - index) * sizeof *entry);
    return true;
}

struct meta meta_copy(const struct meta *meta)
{
    struct meta copy = {0};
    for (int i = 0; i < meta->count; i++) {
        struct meta_entry entry = meta->entries[i];
        entry.key = alloc_printf("%s", entry.key);
        entry.bytes = (struct text){0};
        text_add(&entry.bytes, meta->entries[i].bytes.data, meta->entries[i].bytes.size);
        APPEND(copy.entries, copy.count, entry);
    }
    return copy;
}

void meta_free(struct meta *meta)
{
    for (int i = 0; i < meta->count; i++)
        free_entry(&meta->entries[i]);
    free(meta->entries);
    *meta = (struct meta){0};
}
