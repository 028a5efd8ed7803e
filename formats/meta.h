/* GGUF's typed key-value metadata, in file order. */
#ifndef INGOT_FORMATS_META_H
#define INGOT_FORMATS_META_H

#include "common/error.h"
#include "common/text.h"

/* The numbers are the file format's. */
enum meta_type {
    META_U8,
    META_I8,
    META_U16,
    META_I16,
    META_U32,
    META_I32,
    META_F32,
    META_BOOL,
    META_STRING,
    META_ARRAY,
    META_U64,
    META_I64,
    META_F64,
    META_TYPE_COUNT,
};

struct meta_entry {
    char *key;
    enum meta_type type; /* of the value or, in an array, of its items */
    bool is_array;
    int64_t count;
    struct text bytes; /* the items as a file holds them: a string is a u64 length and its bytes */
};

struct meta {
    struct meta_entry *entries;
    int count;
};

const char *meta_type_name(enum meta_type type);

/* Of one item; for a string, of its length field. */
int meta_type_size(enum meta_type type);

bool meta_type_is_integer(enum meta_type type);

/* NULL if absent. Setting or removing any key invalidates entries found earlier. */
const struct meta_entry *meta_find(const struct meta *meta, const char *key);

/* Finds a key that must have this type if it is there. `*entry` is NULL if it is not. */
bool meta_expect(const struct meta *meta, const char *key, enum meta_type type, bool is_array,
                 const struct meta_entry **entry, struct error *err);

/* Reads a number or flag into `value`, which keeps its contents if the key is absent. */
bool meta_read(const struct meta *meta, const char *key, enum meta_type type, void *value, struct error *err);

/* A string value, or "" if the key is absent or holds something else. */
const char *meta_string(const struct meta *meta, const char *key);

/* Item `index` of an entry of any number type. */
int64_t meta_integer(const struct meta_entry *entry, int64_t index);
double meta_real(const struct meta_entry *entry, int64_t index);

/* Steps through an entry's strings. Start with `*at` = 0. */
struct span meta_next_string(const struct meta_entry *entry, size_t *at);

/* Makes `key` an empty entry, in its old place if it had one, for meta_add to fill. */
struct meta_entry *meta_put(struct meta *meta, const char *key, enum meta_type type, bool is_array);
void meta_add(struct meta_entry *entry, const void *item);
void meta_add_string(struct meta_entry *entry, struct span string);

void meta_set(struct meta *meta, const char *key, enum meta_type type, const void *value);
void meta_set_u32(struct meta *meta, const char *key, int64_t value);
void meta_set_string(struct meta *meta, const char *key, struct span value);

/* Returns whether the key was there. */
bool meta_remove(struct meta *meta, const char *key);

struct meta meta_copy(const struct meta *meta);

void meta_free(struct meta *meta);

#endif
