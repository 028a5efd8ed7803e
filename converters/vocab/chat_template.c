/* Chat templates, default and named. As in transformers, .jinja files win over the JSON ones. */
#include "converters/vocab/vocab.h"

#include "common/memory.h"
#include "converters/gguf/edit.h"

#include <ctype.h>
#include <stdlib.h>

#define MAX_TEMPLATES 256

static void add_from_json(json_t *templates, json_t *value)
{
    size_t index;
    json_t *entry;
    if (json_is_string(value))
        json_object_set(templates, "default", value);
    json_array_foreach (value, index, entry)
        if (json_is_string(json_object_get(entry, "template")) && *json_text(entry, "name"))
            json_object_set(templates, json_text(entry, "name"), json_object_get(entry, "template"));
}

static bool add_from_file(const struct vocab *vocab, json_t *templates, const char *name, const char *path,
                          struct error *err)
{
    struct text text = {0};
    bool ok = chat_template_load(path, &text, err);
    const json_t *earlier = json_object_get(templates, name);
    if (ok && earlier && !span_equal(json_span(earlier), text_span(&text)))
        report_note(vocab->options->reporter, "%s differs from the template in the tokenizer's JSON; the file is used",
                    path);
    if (ok)
        json_object_set_new(templates, name, json_from_span(text_span(&text)));
    text_free(&text);
    return ok;
}

static bool add_from_files(const struct vocab *vocab, json_t *templates, struct error *err)
{
    char *path = path_join(vocab->folder, "chat_template.jinja");
    bool ok = !path_exists(path) || add_from_file(vocab, templates, "default", path, err);
    free(path);

    char *folder = path_join(vocab->folder, "additional_chat_templates");
    struct name_list files = folder_list(folder, ".jinja");
    for (int i = 0; ok && i < files.count; i++) {
        path = path_join(folder, files.names[i]);
        *strrchr(files.names[i], '.') = '\0';
        ok = add_from_file(vocab, templates, files.names[i], path, err);
        free(path);
    }
    name_list_free(&files);
    free(folder);
    return ok;
}

static void write_templates(json_t *templates, struct meta *meta)
{
    static const char prefix[] = "tokenizer.chat_template.";
    const char *name;
    json_t *text, *names = json_array();
    json_object_foreach (templates, name, text) {
        if (strcmp(name, "default") == 0) {
            meta_set_string(meta, "tokenizer.chat_template", json_span(text));
            continue;
        }
        char *key = alloc_printf("%s%.200s", prefix, name), *suffix = key + strlen(prefix);
        for (char *c = suffix; *c; c++)
            *c = isalnum((unsigned char)*c) ? *c : '_';
        meta_set_string(meta, key, json_span(text));
        json_array_append_new(names, json_string(suffix));
        free(key);
    }
    struct meta_entry *list =
        json_array_size(names) ? meta_put(meta, "tokenizer.chat_templates", META_STRING, true) : NULL;
    for (size_t i = 0; i < json_array_size(names); i++)
        meta_add_string(list, json_span(json_array_get(names, i)));
    json_decref(names);
}

bool vocab_read_chat_templates(struct vocab *vocab, struct error *err)
{
    json_t *templates = json_object(), *legacy;
    bool ok = json_read_optional(vocab->folder, "chat_template.json", &legacy, err);
    add_from_json(templates, json_object_get(legacy, "chat_template"));
    add_from_json(templates, json_object_get(vocab->tokenizer_config, "chat_template"));
    ok = ok && add_from_files(vocab, templates, err) &&
         (json_object_size(templates) <= MAX_TEMPLATES ||
          fail(err, "%s: has more chat templates than the limit of %d", vocab->folder, MAX_TEMPLATES));
    if (ok)
        write_templates(templates, vocab->meta);
    json_decref(legacy);
    json_decref(templates);
    return ok;
}
