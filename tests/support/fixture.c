#include "tests/support/fixture.h"

#include "common/file.h"
#include "formats/layout/codec.h"

#include <stdio.h>
#include <xxhash.h>

void patch(json_t *object, const char *changes)
{
    json_t *parsed = json_loads(changes, 0, NULL);
    assert_non_null(parsed);
    assert_int_equal(json_object_update_new(object, parsed), 0);
}

struct fixture_tensor *fixture_add(struct fixture *fixture, const char *name, struct shape shape)
{
    struct fixture_tensor tensor = {.dtype = "BF16", .shape = shape};
    uint64_t seed = XXH3_64bits(name, strlen(name));
    snprintf(tensor.name, sizeof tensor.name, "%s", name);
    tensor.values = alloc_zeroed((size_t)shape_size(&shape), sizeof *tensor.values);
    for (int64_t i = 0; i < shape_size(&shape); i++)
        tensor.values[i] = (float)(shape.rank == 1) + (float)((int)(random_bits(&seed) % 61) - 30) / 128;
    APPEND(fixture->tensors, fixture->count, tensor);
    return &fixture->tensors[fixture->count - 1];
}

struct fixture_tensor *fixture_find(struct fixture *fixture, const char *name)
{
    for (int i = 0; i < fixture->count; i++)
        if (strcmp(fixture->tensors[i].name, name) == 0)
            return &fixture->tensors[i];
    print_error("the fixture has no %s\n", name);
    abort();
}

void fixture_remove(struct fixture *fixture, const char *name)
{
    struct fixture_tensor *tensor = fixture_find(fixture, name);
    free(tensor->values);
    *tensor = fixture->tensors[--fixture->count];
}

PRINTF(4, 5) static void add_weight(struct fixture *fixture, int rows, int columns, const char *format, ...)
{
    char stem[100], name[128];
    va_list args;
    va_start(args, format);
    vsnprintf(stem, sizeof stem, format, args);
    va_end(args);
    snprintf(name, sizeof name, "%s.weight", stem);
    fixture_add(fixture, name, shape_of(rows == 1 ? 1 : 2, columns, rows, 1));
}

static void add_layer(struct fixture *fixture, int layer, int ff, int experts)
{
    int width = (int)json_integer_value(json_object_get(fixture->config, "hidden_size"));
    add_weight(fixture, 1, width, "model.layers.%d.input_layernorm", layer);
    add_weight(fixture, 1, width, "model.layers.%d.post_attention_layernorm", layer);
    for (const char *c = "qkvo"; *c; c++)
        add_weight(fixture, width >> (*c == 'k' || *c == 'v'), width, "model.layers.%d.self_attn.%c_proj", layer, *c);
    if (experts) {
        add_weight(fixture, experts, width, "model.layers.%d.block_sparse_moe.gate", layer);
    } else {
        add_weight(fixture, ff, width, "model.layers.%d.mlp.gate_proj", layer);
        add_weight(fixture, ff, width, "model.layers.%d.mlp.up_proj", layer);
        add_weight(fixture, width, ff, "model.layers.%d.mlp.down_proj", layer);
    }
    for (int e = 0; e < experts; e++)
        for (int w = 1; w <= 3; w++)
            add_weight(fixture, w == 2 ? width : ff, w == 2 ? ff : width,
                       "model.layers.%d.block_sparse_moe.experts.%d.w%d", layer, e, w);
}

struct fixture fixture_new(const char *settings)
{
    char *path = path_join(getenv("TINY"), "tokenizer.json");
    struct fixture fixture = {json_object(), json_load_file(path, 0, NULL)};
    free(path);
    /* clang-format off */
    patch(fixture.config, JSON({
        "architectures": ["LlamaForCausalLM"], "vocab_size": 1024, "hidden_size": 64, "intermediate_size": 96,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-6, "bos_token_id": 0, "eos_token_id": 0}));
    /* clang-format on */
    patch(fixture.config, settings);

    int vocab = (int)json_integer_value(json_object_get(fixture.config, "vocab_size"));
    int width = (int)json_integer_value(json_object_get(fixture.config, "hidden_size"));
    add_weight(&fixture, vocab, width, "model.embed_tokens");
    add_weight(&fixture, vocab, width, "lm_head");
    add_weight(&fixture, 1, width, "model.norm");
    for (int layer = 0; layer < 2; layer++)
        add_layer(&fixture, layer, (int)json_integer_value(json_object_get(fixture.config, "intermediate_size")),
                  (int)json_integer_value(json_object_get(fixture.config, "num_local_experts")));
    return fixture;
}

static json_t *add_stored(const struct fixture_tensor *tensor, struct text *data)
{
    enum type type = type_from_name(tensor->dtype);
    bool is_float = type != TYPE_NONE && type_is_float(type);
    int64_t count = shape_size(&tensor->shape), begin = (int64_t)data->size;
    void *bytes = alloc_zeroed((size_t)count, sizeof(float));
    if (is_float)
        codec_for(isa_best())->narrow(type, tensor->values, count, bytes);
    text_add(data, is_float ? bytes : tensor->values, (size_t)type_bytes(type == TYPE_NONE ? TYPE_I8 : type, count));
    free(bytes);

    return json_pack("{ss so s[II]}", "dtype", tensor->dtype, "shape", shape_json(&tensor->shape), "data_offsets",
                     (json_int_t)begin, (json_int_t)data->size);
}

static void save_json(json_t *value, const char *folder, const char *name)
{
    char *path = path_join(folder, name);
    assert_int_equal(json_dump_file(value, path, JSON_INDENT(2)), 0);
    json_decref(value);
    free(path);
}

static void save_shard(const struct fixture *fixture, const char *folder, int shard, int shards, json_t *weight_map)
{
    char *name = shards > 1 ? alloc_printf("model-%05d-of-%05d.safetensors", shard + 1, shards)
                            : alloc_printf("model.safetensors");
    json_t *header = json_object();
    struct text data = {0}, file = {0};
    for (int i = shard; i < fixture->count; i += shards) {
        json_object_set_new(header, fixture->tensors[i].name, add_stored(&fixture->tensors[i], &data));
        json_object_set_new(weight_map, fixture->tensors[i].name, json_string(name));
    }
    char *text = json_dumps(header, JSON_COMPACT), *path = path_join(folder, name);
    text_add(&file, &(uint64_t){strlen(text)}, sizeof(uint64_t));
    text_add_string(&file, text);
    text_add(&file, data.data, data.size);
    write_file(path, file.data, file.size);

    text_free(&file);
    text_free(&data);
    json_decref(header);
    free(path);
    free(text);
    free(name);
}

void fixture_save(struct fixture *fixture, const char *folder, int shards)
{
    expect_ok("rm -rf '%s' && mkdir -p '%s'", folder, folder);
    json_t *weight_map = json_object();
    for (int shard = 0; shard < shards; shard++)
        save_shard(fixture, folder, shard, shards, weight_map);
    if (shards > 1)
        save_json(json_pack("{sO}", "weight_map", weight_map), folder, "model.safetensors.index.json");
    json_decref(weight_map);
    save_json(fixture->config, folder, "config.json");
    save_json(fixture->tokenizer, folder, "tokenizer.json");

    for (int i = 0; i < fixture->count; i++)
        free(fixture->tensors[i].values);
    free(fixture->tensors);
    *fixture = (struct fixture){0};
}

void save_model(const char *folder, const char *settings)
{
    struct fixture fixture = fixture_new(settings);
    fixture_save(&fixture, folder, 1);
}

static uint32_t adler32(const char *text)
{
    uint32_t low = 1, high = 0;
    for (; *text; text++) {
        low = (low + (uint8_t)*text) % 65521;
        high = (high + low) % 65521;
    }
    return high << 16 | low;
}

static void add_seeded(struct fixture *fixture, const char *name, const json_t *dims)
{
    struct shape shape = shape_of((int)json_array_size(dims), 1, 1, 1);
    for (int i = 0; i < shape.rank; i++)
        shape.dims[shape.rank - 1 - i] = json_integer_value(json_array_get(dims, (size_t)i));
    float *values = fixture_add(fixture, name, shape)->values,
          centre = shape.rank == 1 && !span_ends(span_of(name), "bias");
    for (uint32_t i = 0, seed = adler32(name); i < shape_size(&shape); i++) {
        uint32_t h = i * 0x9E3779B9 + seed;
        h = (h ^ h >> 16) * 0x85EBCA6B;
        h = (h ^ h >> 13) * 0xC2B2AE35;
        values[i] = centre + ((float)((h ^ h >> 16) % 61) - 30) / (shape.rank == 1 ? 64.0F : 128.0F);
    }
}

json_t *save_recorded(const char *file)
{
    char *path = alloc_printf("%s/../logits/%s", getenv("TINY"), file),
         *tokenizer = path_join(getenv("TINY"), "tokenizer.json");
    json_t *record = json_load_file(path, 0, NULL), *dims;
    struct fixture fixture = {json_incref(json_object_get(record, "config")), json_load_file(tokenizer, 0, NULL)};
    const char *name;
    json_object_foreach (json_object_get(record, "shapes"), name, dims)
        add_seeded(&fixture, name, dims);
    fixture_save(&fixture, "m", 1);
    free(tokenizer);
    free(path);
    return record;
}

uint8_t *random_weights(enum type type, int64_t count, int fill)
{
    const struct type_traits *traits = &type_traits[type];
    uint8_t *bytes = alloc_zeroed((size_t)type_bytes(type, count), 1);
    uint64_t seed = 9;
    for (uint8_t *block = bytes; block < bytes + type_bytes(type, count);) {
        float values[MAX_BLOCK];
        bool extreme = random_bits(&seed) % 2;
        for (int i = 0; i < traits->bytes; i++)
            block[i] = (uint8_t)(extreme && i >= 4 && i < traits->bytes - 4 ? (uint32_t)fill : random_bits(&seed));
        codec_for(isa_best())->decode(type, block, traits->block, values);
        block += codec_for(isa_best())->find_beyond(values, traits->block, 1e4F) < 0 ? traits->bytes : 0;
    }
    return bytes;
}
