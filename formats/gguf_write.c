#include "formats/gguf.h"

static void add_u32(struct text *header, uint32_t value)
{
    text_add(header, &value, sizeof value);
}

static void add_u64(struct text *header, int64_t value)
{
    text_add(header, &value, sizeof value);
}

static void add_name(struct text *header, const char *name)
{
    add_u64(header, (int64_t)strlen(name));
    text_add_string(header, name);
}

void gguf_add_counts(struct text *header, int64_t tensors, int64_t keys)
{
    text_add_string(header, "GGUF");
    add_u32(header, 3);
    add_u64(header, tensors);
    add_u64(header, keys);
}

void gguf_add_keys(struct text *header, const struct meta *meta)
{
    for (int i = 0; i < meta->count; i++) {
        const struct meta_entry *entry = &meta->entries[i];
        add_name(header, entry->key);
        if (entry->is_array)
            add_u32(header, META_ARRAY);
        add_u32(header, entry->type);
        if (entry->is_array)
            add_u64(header, entry->count);
        text_add(header, entry->bytes.data, entry->bytes.size);
    }
}

void gguf_add_tensor(struct text *header, const char *name, const struct shape *shape, enum type type, int64_t offset)
{
    add_name(header, name);
    add_u32(header, (uint32_t)shape->rank);
    for (int i = 0; i < shape->rank; i++)
        add_u64(header, shape->dims[i]);
    add_u32(header, (uint32_t)type);
    add_u64(header, offset);
}
