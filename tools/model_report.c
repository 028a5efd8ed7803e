#include "tools/model_report.h"

#include "converters/gguf/narrow.h"

#include <stdio.h>

#define SHOWN_ITEMS 4
#define SHOWN_BYTES 72

/* `at` steps through strings. */
static json_t *item_json(const struct meta_entry *entry, int64_t index, size_t *at)
{
    if (entry->type == META_STRING)
        return json_from_span(meta_next_string(entry, at));
    if (entry->type == META_BOOL)
        return json_boolean(meta_integer(entry, index));
    return meta_type_is_integer(entry->type) ? json_integer(meta_integer(entry, index))
                                             : json_from_double(meta_real(entry, index));
}

static json_t *value_json(const struct meta_entry *entry)
{
    size_t at = 0;
    if (!entry->is_array)
        return item_json(entry, 0, &at);
    json_t *items = json_array();
    for (int64_t i = 0; i < entry->count; i++)
        json_array_append_new(items, item_json(entry, i, &at));
    return items;
}

static json_t *model_json(const struct model *model)
{
    json_t *metadata = json_object(), *tensors = json_array();
    for (int i = 0; i < model->meta.count; i++) {
        json_t *key = json_from_span(span_of(model->meta.entries[i].key));
        json_object_set_new(metadata, json_string_value(key), value_json(&model->meta.entries[i]));
        json_decref(key);
    }
    for (const struct tensor *tensor = model->tensors; tensor && tensor < model->tensors + model->tensor_count;
         tensor++) {
        json_array_append_new(tensors, json_pack("{so ss so sI}", "name", json_from_span(span_of(tensor->name)), "type",
                                                 tensor_type_name(tensor), "shape", shape_json(&tensor->shape), "bytes",
                                                 (json_int_t)tensor_stored_bytes(tensor)));
    }
    return json_pack("{ss si so so}", "format", model->is_checkpoint ? "safetensors" : "gguf", "files",
                     model->files.count, "metadata", metadata, "tensors", tensors);
}

static void print_item(const struct meta_entry *entry, int64_t index, size_t *at)
{
    if (entry->type == META_STRING) {
        struct span text = meta_next_string(entry, at);
        printf("\"");
        print_text((struct span){text.data, MIN(text.size, SHOWN_BYTES)}, 0);
        printf("%s\"", text.size > SHOWN_BYTES ? "..." : "");
    } else if (entry->type == META_BOOL) {
        printf("%s", meta_integer(entry, index) ? "true" : "false");
    } else if (meta_type_is_integer(entry->type)) {
        printf("%" PRId64, meta_integer(entry, index));
    } else {
        printf("%.7g", meta_real(entry, index));
    }
}

static void print_entry(const struct meta_entry *entry)
{
    size_t at = 0;
    print_text(span_of(entry->key), 48);
    printf(" %-6s ", meta_type_name(entry->type));
    if (entry->is_array)
        printf("[%" PRId64 "] ", entry->count);
    for (int64_t i = 0; i < MIN(entry->count, SHOWN_ITEMS); i++) {
        printf("%s", i ? ", " : "");
        print_item(entry, i, &at);
    }
    printf("%s\n", entry->count > SHOWN_ITEMS ? ", ..." : "");
}

static void print_model(const struct model *model)
{
    int64_t weights = 0, bytes = 0;
    for (int i = 0; i < model->meta.count; i++)
        print_entry(&model->meta.entries[i]);
    printf("\n");
    for (int i = 0; i < model->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        print_text(span_of(tensor->name), 34);
        printf(" %16s  %-7s %10.2f MB\n", shape_text(&tensor->shape).text, tensor_type_name(tensor),
               1e-6 * (double)tensor_stored_bytes(tensor));
        weights += shape_size(&tensor->shape);
        bytes += tensor_stored_bytes(tensor);
    }
    printf("\n%d tensors in %d file%s: %.1f M weights, %.1f MB, %.2f bits per weight\n", model->tensor_count,
           model->files.count, model->files.count == 1 ? "" : "s", 1e-6 * (double)weights, 1e-6 * (double)bytes,
           8 * (double)bytes / (double)MAX(weights, 1));
}

bool print_description(const struct session *session, struct model *model, const char *key, struct error *err)
{
    if (model->is_checkpoint)
        gguf_set_hparams(model);
    const struct meta_entry *entry = key ? meta_find(&model->meta, key) : NULL;
    if (key && !entry)
        return fail(err, "%s: has no key %s", model->path, key);
    if (entry || session->json)
        print_json(entry ? value_json(entry) : model_json(model));
    else
        print_model(model);
    return true;
}
