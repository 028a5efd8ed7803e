#include "converters/adapter/adapter.h"

#include "formats/safetensors.h"

#include <stdlib.h>

#define CONFIG_NAME "adapter_config.json"

bool adapter_is_folder(const char *path)
{
    char *adapter = path_join(path, CONFIG_NAME), *model = path_join(path, "config.json");
    bool only_adapter = path_exists(adapter) && !path_exists(model);
    free(adapter);
    free(model);
    return only_adapter;
}

char *adapter_base_name(const char *folder)
{
    struct error ignored; /* adapter_open reports it */
    json_t *config;
    json_read_optional(folder, CONFIG_NAME, &config, &ignored);
    char *name = alloc_printf("%s", json_text(config, "base_model_name_or_path"));
    json_decref(config);
    return name;
}

static bool check_config(const json_t *config, struct error *err)
{
    const char *variants =
        "use_dora|use_qalora|lora_bias|layer_replication|trainable_token_indices|alora_invocation_tokens|arrow_config";
    struct span start = span_of(json_text(config, "init_lora_weights"));
    if (strcmp(json_text(config, "peft_type"), "LORA") != 0)
        return fail(err, "peft_type is '%s'; only LORA is supported", json_text(config, "peft_type"));
    for (char key[CHOICE_MAX]; choices_next(&variants, key);)
        if (json_member(config, key) && !json_is_false(json_member(config, key)))
            return fail(err, "%s is not supported; merge this adapter with PEFT", key);
    if (span_starts(start, "pissa") || choices_have("olora|corda|loftq|lora_ga", start))
        return fail(err, "init_lora_weights '%s' changed the base model; save the adapter as a plain LoRA", start.data);
    return json_is_number(json_member(config, "lora_alpha")) || fail(err, "lora_alpha is missing");
}

static bool open_folder(struct adapter *adapter, struct file_set *files, struct error *err)
{
    char *config = path_join(adapter->path, CONFIG_NAME),
         *weights = path_join(adapter->path, "adapter_model.safetensors");
    const struct file *file = NULL;
    bool ok = (adapter->config = json_read(config, err)) &&
              (check_config(adapter->config, err) || fail_in(err, "%s", config)) &&
              (file = file_set_open(files, weights, err)) && safetensors_read(file, &adapter->store, err);
    adapter->alpha = json_number_value(json_member(adapter->config, "lora_alpha"));
    free(config);
    free(weights);
    return ok;
}

bool adapter_open(struct adapter *adapter, const char *path, struct file_set *files, struct error *err)
{
    float alpha = 0;
    adapter->path = path;
    if (path_is_folder(path))
        return open_folder(adapter, files, err);
    const struct file *file = file_set_open(files, path, err);
    if (!file || !gguf_read(file, &adapter->meta, &adapter->store, err))
        return false;
    if (strcmp(meta_string(&adapter->meta, "adapter.type"), "lora") != 0)
        return fail(err, "%s: is not a LoRA adapter", path);
    bool ok = meta_read(&adapter->meta, "adapter.lora.alpha", META_F32, &alpha, err) || fail_in(err, "%s", path);
    adapter->alpha = alpha;
    return ok;
}

void adapter_close(struct adapter *adapter)
{
    json_decref(adapter->config);
    meta_free(&adapter->meta);
    store_free(&adapter->store);
    *adapter = (struct adapter){0};
}

void adapter_replace_tensors(struct adapter *adapter, struct store *checkpoint)
{
    for (int i = 0; adapter->config && i < adapter->store.count; i++) {
        struct stored_tensor *own = &adapter->store.tensors[i], replacement = *own;
        if (strstr(own->name, ".lora_") || !span_starts(span_of(own->name), PEFT_ROOT))
            continue;
        struct text name = {0};
        text_add_replacing(&name, span_of(own->name + strlen(PEFT_ROOT)), ".base_layer.", ".");
        struct stored_tensor *replaced = store_find(checkpoint, text_span(&name).data);
        struct error unused; /* the name is new */
        if (replaced) {
            replacement.name = replaced->name;
            *replaced = replacement;
        }
        own->claimed = replaced || (span_ends(text_span(&name), "lm_head.weight") &&
                                    store_add(checkpoint, name.data, replacement, &unused));
        text_free(&name);
    }
}

bool adapter_check_used(const struct adapter *adapter, const struct model *base, struct error *err)
{
    for (int i = 0; i < adapter->store.count; i++) /* PEFT saves an adapted embedding's own weights too */
        adapter->store.tensors[i].claimed |= span_ends(span_of(adapter->store.tensors[i].name), ".base_layer.weight");
    if (!adapter->store.count)
        return fail(err, "%s: has no tensors", adapter->path);
    if (store_check_claimed(&adapter->store, base->arch->name, err))
        return true;
    error_append(
        err, "; the adapter is for another model, or replaces whole tensors, which only --lora on a checkpoint does");
    return false;
}
