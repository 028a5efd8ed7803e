/* ingot-inspect: a model's metadata and tensors. */
#include "tools/command.h"

#include "converters/gguf/narrow.h"

#include <stdio.h>

#define SHOWN_ITEMS 4
#define SHOWN_BYTES 72

struct values {
    const char *key;
};

static const struct option options[] = {
    {"--key", OPTION_TEXT, "KEY", offsetof(struct values, key), "print only this key's whole value, as JSON"},
    {0},
};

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

static int64_t stored_bytes(const struct tensor *tensor)
{
    return type_bytes(tensor_type(tensor), shape_size(&tensor->shape));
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
        json_t *shape = json_array();
        for (int i = tensor->shape.rank - 1; i >= 0; i--)
            json_array_append_new(shape, json_integer(tensor->shape.dims[i]));
        json_array_append_new(tensors, json_pack("{so ss so sI}", "name", json_from_span(span_of(tensor->name)), "type",
                                                 type_name(tensor_type(tensor)), "shape", shape, "bytes",
                                                 (json_int_t)stored_bytes(tensor)));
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
        printf(" %16s  %-7s %10.2f MB\n", shape_text(&tensor->shape).text, type_name(tensor_type(tensor)),
               1e-6 * (double)stored_bytes(tensor));
        weights += shape_size(&tensor->shape);
        bytes += stored_bytes(tensor);
    }
    printf("\n%d tensors in %d file%s: %.1f M weights, %.1f MB, %.2f bits per weight\n", model->tensor_count,
           model->files.count, model->files.count == 1 ? "" : "s", 1e-6 * (double)weights, 1e-6 * (double)bytes,
           8 * (double)bytes / (double)MAX(weights, 1));
}

static bool run(struct session *session, void *context, struct error *err)
{
    const struct values *values = context;
    if (session->words.count != 1)
        return fail_usage(err, "expected one model");
    struct model model = {0};
    bool ok = session_open_model(session, &model, session->words.words[0], READ_CONTAINER, err);
    if (ok && model.is_checkpoint)
        gguf_set_hparams(&model);

    const struct meta_entry *entry = ok && values->key ? meta_find(&model.meta, values->key) : NULL;
    if (entry)
        print_json(value_json(entry));
    else if (ok && values->key)
        ok = fail(err, "%s: has no key %s", model.path, values->key);
    else if (ok && session->json)
        print_json(model_json(&model));
    else if (ok)
        print_model(&model);
    model_close(&model);
    return ok;
}

int main(int argc, char **argv)
{
    struct values values = {0};
    const struct command command = {
        "ingot-inspect",
        "[options] MODEL\n\n"
        "Checks the structure of a GGUF or a checkpoint folder, and lists its metadata and tensors under GGUF's names.",
        {{options, &values}},
        run,
    };
    return command_main(&command, argc, argv);
}
