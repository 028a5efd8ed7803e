/* Seeded damage to headers: each file is refused with a message, or opens as a model that runs within its bounds. */
#include "converters/reader.h"
#include "engine/tokenizer/tokenizer.h"
#include "tests/support/fixture.h"
#include "tests/support/logits.h"

#define TRIALS 300

static bool open_and_run(const char *path, struct error *err)
{
    struct model model = {0};
    struct tokenizer tokenizer = {0};
    struct token_list tokens = {0};
    bool ok = model_open(&model, path, &(struct read_options){.reporter = &(struct reporter){0}}, err) &&
              (tokenizer_open(&tokenizer, &model.meta, err) || fail_in(err, "%s", path)) &&
              tokenizer_encode(&tokenizer, span_of("a text"), &tokens, err);
    float *logits = ok ? all_logits(&model, cpu_backend_open(isa_best()), ARITHMETIC_RUNTIME, LATENT_CHEAPER,
                                    tokens.ids, MIN(tokens.count, 2), err)
                       : NULL;
    free(logits);
    free(tokens.ids);
    tokenizer_close(&tokenizer);
    model_close(&model);
    return logits != NULL;
}

/* Damages `path` within `reach` bytes after the text `anchor`, and opens `model`. */
static void damage(const char *model, const char *path, const char *anchor, uint32_t reach)
{
    struct text original = {0};
    struct error err;
    assert_true(open_and_run(model, &err) && file_load(path, 64 * MIB, &original, &err));
    const char *bytes = text_span(&original).data;
    char *start = memmem(bytes, original.size, anchor, strlen(anchor));
    assert_non_null(start);

    uint64_t seed = 11;
    int refused = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        char *byte = start + random_bits(&seed) % reach, before = *byte;
        *byte = (char)(trial % 2 ? random_bits(&seed) : (uint8_t)before ^ 1U << random_bits(&seed) % 8);
        write_file(path, bytes, trial % 16 ? original.size : (size_t)(byte - bytes));
        *byte = before;
        err.text[0] = '\0';
        if (!open_and_run(model, &err)) {
            assert_non_null(strstr(err.text, model));
            refused++;
        }
    }
    assert_in_range(refused, TRIALS / 4, TRIALS);
    write_file(path, original.data, original.size);
    text_free(&original);
}

TEST(gguf)
{
    save_model("model", MIXTRAL);
    expect_ok("ingot-quantize model m.gguf Q4_0");
    damage("m.gguf", "m.gguf", "GGUF", 600);
    damage("m.gguf", "m.gguf", "llama.block_count", 2200);
}

TEST(safetensors)
{
    save_model("model", MIXTRAL);
    damage("model", "model/model.safetensors", "", 3000);
    damage("model", "model/config.json", "", 300);
}

int main(void)
{
    const struct CMUnitTest tests[] = {scratch_test(gguf), scratch_test(safetensors)};
    return cmocka_run_group_tests_name("damage", tests, NULL, NULL);
}
