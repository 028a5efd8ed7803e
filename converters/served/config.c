/* The small files of a packed checkpoint: the source's, with a new `quantization_config`. */
#include "converters/served/served.h"

#include "converters/packed/packing.h"

#include <stdlib.h>

#define COPIED_ENDINGS ".json|.txt|.model|.jinja|.py|.md|.tiktoken"
#define REPLACED_FILES                                                                                                 \
    "config.json|model.safetensors.index.json|pytorch_model.bin.index.json|quantize_config.json|quant_config.json|hf_" \
    "quant_config.json"

static void add_once(json_t *names, json_t *name)
{
    json_object_set(names, json_string_value(name), json_true());
    json_decref(name);
}

static json_t *keys_of(json_t *names)
{
    json_t *list = json_array(), *unused;
    const char *name;
    json_object_foreach (names, name, unused)
        json_array_append_new(list, json_string(name));
    json_decref(names);
    return list;
}

/* Anchored, since some servers take a plain name as a substring. */
static void add_pattern(json_t *names, struct span start, const char *end)
{
    struct text pattern = {0};
    text_add_string(&pattern, "re:(.*\\.)?");
    text_add_replacing(&pattern, start, ".", "\\.");
    add_once(names, json_sprintf("%s%s$", pattern.data, end));
    text_free(&pattern);
}

/* A role is packed in every layer or in none, so a pattern leaves out the layer. Servers test their own names too. */
static void add_float_linear(json_t *names, const struct folder *folder, const struct linear *linear, bool as_pattern)
{
    const char *own =
        linear->role == T_ROUTER ? folder->model->arch->served->router : linear->name + linear->own_name_at;
    const char *fused = served_fused_name(linear->role), *dot = strrchr(own, '.');
    if (!as_pattern) {
        add_once(names, json_sprintf("%.*s%s", linear->own_name_at, linear->name, own));
        return;
    }
    add_pattern(names, span_of(own), "");
    if (fused && dot)
        add_pattern(names, (struct span){own, (size_t)(dot + 1 - own)}, fused);
    if (linear->role == T_ROUTER)
        add_pattern(names, span_of("block_sparse_moe.gate"), "");
}

/* A vision tower and the like are copied as they are, and so is a linear layer with one output. */
static void add_copied(json_t *names, const struct stored_tensor *stored, bool as_pattern)
{
    struct span name = span_of(stored->name);
    bool is_linear = stored->shape.rank == 2 && span_ends(name, ".weight");
    name.size -= is_linear ? strlen(".weight") : 0;
    if (as_pattern && stored->foreign)
        add_pattern(names, stored_top_module(stored), "\\..*");
    else if (as_pattern && is_linear)
        add_pattern(names, span_of("shared_expert_gate"), "");
    else if (is_linear)
        add_once(names, json_stringn(name.data, name.size));
}

static json_t *float_layers(const struct folder *folder, bool as_patterns)
{
    const struct model *model = folder->model;
    json_t *names = json_object();
    add_once(names, json_string("lm_head"));
    if (as_patterns)
        add_pattern(names, span_of("lm_head"), "");
    for (const struct linear *linear = model->linears; linear < model->linears + model->linear_count; linear++)
        if (linear->role != T_EMBEDDING && !(served_wants(folder, linear) && served_fits(folder, linear)))
            add_float_linear(names, folder, linear, as_patterns);
    for (int i = 0; i < model->store.count; i++)
        if (!model->store.tensors[i].in_matrix)
            add_copied(names, &model->store.tensors[i], as_patterns);
    return keys_of(names);
}

static json_t *compressed_tensors_scheme(const struct folder *folder)
{
    bool by_row = folder->format.group == WHOLE_ROW;
    json_t *weights =
        json_pack("{si ss sb ss so sb sn}", "num_bits", folder->format.bits, "type", "int", "symmetric", true,
                  "strategy", by_row ? "channel" : "group", "group_size",
                  by_row ? json_null() : json_integer(folder->format.group), "dynamic", false, "actorder");
    json_t *group = json_pack("{s[s] so sn sn}", "targets", "Linear", "weights", weights, "input_activations",
                              "output_activations");
    return json_pack("{ss ss ss s{so} so sn}", "quant_method", "compressed-tensors", "format", "pack-quantized",
                     "quantization_status", "compressed", "config_groups", "group_0", group, "ignore",
                     float_layers(folder, true), "kv_cache_scheme");
}

static json_t *scheme_of(const struct folder *folder)
{
    const struct packed_format *format = &folder->format;
    int group = format->group == WHOLE_ROW ? -1 : (int)format->group;
    if (format->codes == CODES_E4M3)
        return json_pack("{ss ss ss s[ii] so so}", "quant_method", "fp8", "fmt", "e4m3", "activation_scheme", "dynamic",
                         "weight_block_size", (int)format->block_rows, group, "modules_to_not_convert",
                         float_layers(folder, false), "ignored_layers", float_layers(folder, false));
    if (folder->legacy_marlin)
        return json_pack("{ss si si sb sb sb ss sb}", "quant_method", "gptq", "bits", format->bits, "group_size", group,
                         "sym", true, "desc_act", false, "lm_head", false, "checkpoint_format", "marlin",
                         "is_marlin_format", true);
    if (format->layout == LAYOUT_MARLIN)
        return json_pack("{ss si si si}", "quant_method", MARLIN_CONTAINER, "version", MARLIN_CONTAINER_VERSION, "bits",
                         format->bits, "group_size", group);
    return compressed_tensors_scheme(folder);
}

/* Servers cast scales to the model's type. Marlin's first kernel runs only F16. */
static void choose_float_type(struct folder *folder, json_t *config)
{
    if (!json_member(config, "dtype") && !json_member(config, "torch_dtype") && json_member(config, "text_config"))
        config = json_member(config, "text_config");
    const char *key = json_member(config, "dtype") ? "dtype" : "torch_dtype";
    if (folder->legacy_marlin)
        json_object_set_new(config, key, json_string("float16"));
    struct span dtype = span_of(json_text(config, key));
    folder->float_type = span_is(dtype, "float16")    ? TYPE_F16
                         : span_is(dtype, "bfloat16") ? TYPE_BF16
                         : span_is(dtype, "float32")
                             ? TYPE_F32
                             : view_float_type(model_weight(folder->model, T_EMBEDDING, NO_LAYER)->views);
    if (folder->format.scale_type == TYPE_NONE)
        folder->format.scale_type = folder->float_type;
}

static bool copy_small_files(struct folder *folder, struct error *err)
{
    struct name_list files = folder_list(folder->model->path, "");
    bool ok = true;
    for (int i = 0; ok && i < files.count; i++) {
        const char *name = files.names[i], *ending = strrchr(name, '.');
        char *path = path_join(folder->model->path, name);
        bool wanted =
            ending ? choices_have(COPIED_ENDINGS, span_of(ending)) : choices_have("LICENSE|NOTICE", span_of(name));
        struct text contents = {0};
        if (wanted && !choices_have(REPLACED_FILES, span_of(name)) && !path_is_folder(path)) {
            ok = file_load(path, JSON_MAX_BYTES, &contents, err);
            if (ok)
                shards_add_file(&folder->shards, name, &contents);
        }
        text_free(&contents);
        free(path);
    }
    name_list_free(&files);
    return ok;
}

bool served_add_files(struct folder *folder, struct error *err)
{
    char *path = path_join(folder->model->path, "config.json");
    json_t *config = json_read(path, err);
    free(path);
    if (!config)
        return false;
    choose_float_type(folder, config);
    if (model_weight(folder->model, T_OUTPUT, NO_LAYER))
        json_object_set(config, "tie_word_embeddings", json_false());
    json_object_del(json_object_get(config, "text_config"), "quantization_config");
    json_object_set_new(config, "quantization_config", scheme_of(folder));
    struct text text = json_document(config);
    shards_add_file(&folder->shards, "config.json", &text);
    if (folder->legacy_marlin) {
        text = json_document(scheme_of(folder));
        shards_add_file(&folder->shards, "quantize_config.json", &text);
    }
    return copy_small_files(folder, err);
}
