#include "formats/safetensors.h"

/* Data then starts on a cache line. */
#define HEADER_ALIGNMENT 64

static json_t *entries_of(struct safetensors_header *header)
{
    if (!header->entries) /* PyTorch's loader asks for this mark */
        header->entries = json_pack("{s{ss}}", "__metadata__", "format", "pt");
    return header->entries;
}

void safetensors_describe(struct safetensors_header *header, const char *key, const char *value)
{
    json_object_set_new(json_object_get(entries_of(header), "__metadata__"), key, json_from_span(span_of(value)));
}

void safetensors_add(struct safetensors_header *header, const char *name, const char *dtype, struct shape shape,
                     int64_t bytes)
{
    json_int_t begin = header->data_bytes;
    header->data_bytes += bytes;
    json_object_set_new(entries_of(header), name,
                        json_pack("{ss so s[II]}", "dtype", dtype, "shape", shape_json(&shape), "data_offsets", begin,
                                  (json_int_t)header->data_bytes));
}

void safetensors_finish(struct safetensors_header *header, struct text *bytes)
{
    uint64_t size = 0;
    text_add(bytes, &size, sizeof size);
    json_append(bytes, entries_of(header), JSON_COMPACT);
    while (bytes->size % HEADER_ALIGNMENT)
        text_add_string(bytes, " ");
    size = bytes->size - sizeof size;
    memcpy(bytes->data, &size, sizeof size);
    json_decref(header->entries);
    header->entries = NULL;
}
