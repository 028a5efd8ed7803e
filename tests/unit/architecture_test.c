/* Every architecture against the logits of transformers that tests/interop/test_recorded_logits.py recorded. */
#include "converters/reader.h"
#include "tests/support/fixture.h"
#include "tests/support/logits.h"

enum { LENGTH = 90, SAMPLED_TOKENS = 12, VOCABULARY = 1024 };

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

/* Saves the record's model as "m", and returns the record. */
static json_t *save_recorded(const char *file)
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

static float *run(const char *path, enum isa isa, enum latent_form form)
{
    struct model model = {0};
    struct error err = {0};
    int32_t ids[LENGTH];
    for (int i = 0; i < LENGTH; i++)
        ids[i] = (i * i * 7 + i * 31 + 5) % VOCABULARY;
    bool opened = model_open(&model, path, &(struct read_options){READ_MODEL, NULL, &(struct reporter){0}}, &err);
    float *logits = opened ? all_logits(&model, isa, ARITHMETIC_EXACT, form, ids, LENGTH, &err) : NULL;
    assert_string_equal(logits ? "" : err.text, "");
    model_close(&model);
    return logits;
}

static void check_sample(const char *file, const json_t *record, float *logits)
{
    static const int positions[] = {0, 17, 52, 89};
    float found[COUNT_OF(positions) * SAMPLED_TOKENS], expected[COUNT_OF(found)];
    for (size_t i = 0; i < COUNT_OF(found); i++) {
        found[i] = logits[positions[i / SAMPLED_TOKENS] * VOCABULARY + i % SAMPLED_TOKENS];
        expected[i] = (float)json_number_value(json_array_get(json_object_get(record, "logits"), i));
    }
    double error = relative_error(found, expected, COUNT_OF(found));
    if (!(error < 1e-3))
        print_error("%s is %g off\n", file, error);
    assert_true(error < 1e-3);
    free(logits);
}

TEST(checkpoints_and_their_gguf_give_the_recorded_logits)
{
    char *folder = path_join(getenv("TINY"), "../logits");
    struct name_list files = folder_list(folder, ".json");
    json_t *seen = json_object();
    for (int i = 0; i < files.count; i++) {
        json_t *record = save_recorded(files.names[i]);
        check_sample(files.names[i], record, run("m", isa_best(), LATENT_CHEAPER));
        expect_ok("ingot-convert --force m m.gguf >log && ingot-inspect m.gguf --key general.architecture");
        json_object_set(seen, last_stdout(), json_true());
        check_sample(files.names[i], record, run("m.gguf", (enum isa)(i % (isa_best() + 1)), LATENT_CHEAPER));

        /* The last layer computes only scored positions, and several chunks share a wave. */
        expect_ok("ingot-quantize --force m q.gguf Q8_0 && ingot-inspect q.gguf --against m && "
                  "for memory in 1 1G; do ingot-perplexity -m q.gguf -f $SAMPLE -c 48 --chunks 3 --memory $memory "
                  ">$memory || exit; done && cmp 1 1G");
        json_decref(record);
    }
    size_t count = 0;
    while (architectures[count])
        count++;
    assert_int_equal(json_object_size(seen), count);
    json_decref(seen);
    name_list_free(&files);
    free(folder);
}

TEST(both_forms_of_latent_attention_are_equal)
{
    static const char *const files[] = {"deepseek-v2-lite.json", "deepseek-v3.json", "deepseek-v32.json"};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        json_t *record = save_recorded(files[i]);
        expect_ok("ingot-convert --force m m.gguf");
        for (int in_gguf = 0; in_gguf < 2; in_gguf++) {
            float *expanded = run(in_gguf ? "m.gguf" : "m", isa_best(), LATENT_EXPANDED);
            float *absorbed = run(in_gguf ? "m.gguf" : "m", isa_best(), LATENT_ABSORBED);
            double error = relative_error(absorbed, expanded, LENGTH * VOCABULARY);
            assert_true(error > 0 && error < 1e-4);
            check_sample(files[i], record, expanded);
            check_sample(files[i], record, absorbed);
        }
        json_decref(record);
    }
}

TEST(pruning_keeps_the_kinds_of_layers_true)
{
    json_decref(save_recorded("deepseek-v3.json"));
    expect_ok("ingot-convert m m.gguf && ingot-quantize --prune-layers 0 m.gguf pruned.gguf COPY");
    expect_key("pruned.gguf", "deepseek2.leading_dense_block_count", "0");
    expect_ok("ingot-perplexity -m pruned.gguf -f $SAMPLE -c 32 --chunks 1");
    json_decref(save_recorded("qwen3next.json"));
    expect_ok("ingot-quantize --prune-layers 1 m shorter.gguf COPY");
    expect_key("shorter.gguf", "qwen3next.full_attention_interval", "3");
    expect_refusal("evenly spaced", "ingot-quantize --prune-layers 0,1,2 m out COPY");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(checkpoints_and_their_gguf_give_the_recorded_logits),
        scratch_test(both_forms_of_latent_attention_are_equal),
        scratch_test(pruning_keeps_the_kinds_of_layers_true),
    };
    return cmocka_run_group_tests_name("architectures", tests, NULL, NULL);
}
