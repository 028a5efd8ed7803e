/* Every architecture against the logits of transformers that tests/interop/test_recorded_logits.py recorded. */
#include "converters/reader.h"
#include "formats/model/reshape.h"
#include "quant/folds/folds.h"
#include "tests/support/fixture.h"
#include "tests/support/logits.h"

#include <math.h>

enum { LENGTH = 90, SAMPLED_TOKENS = 12, VOCABULARY = 1024 };

static void open_model(struct model *model, const char *path)
{
    struct error err = {0};
    bool opened = model_open(model, path, &(struct read_options){READ_MODEL, NULL, &(struct reporter){0}}, &err);
    assert_string_equal(opened ? "" : err.text, "");
}

static float *logits_of(const struct model *model, enum isa isa, enum latent_form form)
{
    struct error err = {0};
    int32_t ids[LENGTH];
    for (int i = 0; i < LENGTH; i++)
        ids[i] = (i * i * 7 + i * 31 + 5) % VOCABULARY;
    float *logits = all_logits(model, cpu_backend_open(isa), ARITHMETIC_EXACT, form, ids, LENGTH, &err);
    assert_string_equal(logits ? "" : err.text, "");
    return logits;
}

static float *run(const char *path, enum isa isa, enum latent_form form)
{
    struct model model = {0};
    open_model(&model, path);
    float *logits = logits_of(&model, isa, form);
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
        expect_ok("ingot-quantize --force m q.gguf Q8_0 && "
                  "ingot-perplexity -m m.gguf -m q.gguf --reference m -f $SAMPLE -c 48 --chunks 1 --max-kld 9 && "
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

#define FEW_CHUNKS "-c 48 --chunks 40"

TEST(every_architecture_gains_from_calibration_and_meets_a_size)
{
    char *folder = path_join(getenv("TINY"), "../logits");
    struct name_list files = folder_list(folder, ".json");
    for (int i = 0; i < files.count; i++) {
        double klds[2];
        json_decref(save_recorded(files.names[i]));
        for (int calibrated = 0; calibrated < 2; calibrated++) {
            expect_ok("ingot-quantize --force --pure %s m q.gguf Q4_0 >log && "
                      "ingot-perplexity --json -m q.gguf --reference m -f $SAMPLE " FEW_CHUNKS,
                      calibrated ? "--calibrate $SAMPLE " FEW_CHUNKS : "");
            klds[calibrated] = last_number("kld_mean");
        }
        if (!(klds[1] < (klds[0] < 1 ? 0.97 : 1.1) * klds[0])) /* past 1, a seeded model's outputs are mere chance */
            fail_msg("%s: %g with calibration, %g without", files.names[i], klds[1], klds[0]);
        expect_ok("ingot-quantize --json --dry-run --pure m x.gguf Q5_0");
        double bits = round(last_number("bits_per_weight") * 100) / 100;
        expect_ok("ingot-quantize --json --force --target-bpw %.2f --calibrate $SAMPLE -c 48 --chunks 2 m q.gguf",
                  bits);
        assert_true(last_number("bits_per_weight") <= bits && last_number("bits_per_weight") >= 0.99 * bits);
    }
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

static double view_distance(const struct view *a, const struct view *b)
{
    struct error err = {0};
    int64_t count = a->rows * a->columns;
    float *values = alloc_zeroed(2 * (size_t)count, sizeof *values);
    assert_true(view_read_values(a, 0, a->rows, values, &err) && view_read_values(b, 0, b->rows, values + count, &err));
    double distance = relative_error(values, values + count, count);
    free(values);
    return distance;
}

/* Every fold that the architecture declares, with seeded scales. */
static void fold_everything(struct folding *folding, struct model *model)
{
    struct error err = {0};
    uint64_t seed = 1;
    *folding = (struct folding){model, alloc_zeroed((size_t)model->tensor_count, sizeof *folding->targets)};
    for (int i = 0; i < model->tensor_count; i++)
        folding->targets[i].fate = FATE_SOLVED;
    assert_true(folding_find(folding, &err));
    for (struct fold *fold = folding->folds; fold < folding->folds + folding->count; fold++) {
        fold->scales = alloc_zeroed((size_t)fold->channels, sizeof *fold->scales);
        for (int64_t i = 0; i < fold->channels; i++)
            fold->scales[i] = 0.3F + (float)(random_bits(&seed) % 100) / 25;
    }
    assert_in_range(folding_apply(folding), 2 * model->hp.layers, INT32_MAX);
}

/* Packed checkpoints are written from the linear layers, and the engine runs the tensors. */
static void check_linears_follow(struct model *model)
{
    for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++) {
        const struct linear *linear = model_linear(model, tensor);
        const struct tensor_spec *spec = arch_spec(model->arch, tensor->role);
        struct reshape reshape = {&model->arena, model->arch, &model->hp, spec, .fused = !spec->name};
        for (int i = 0; linear && i < tensor->view_count; i++) {
            struct view view = reshape_view(&reshape, linear->view, i);
            assert_true(view_distance(&view, &tensor->views[i]) < 1e-6);
        }
    }
}

static void check_weights_changed(const struct folding *folding, const struct model *original)
{
    for (const struct fold *fold = folding->folds; fold < folding->folds + folding->count; fold++)
        for (int i = 0; i <= fold->reader_count; i++) {
            const struct tensor *tensor = i < fold->reader_count ? fold->readers[i] : fold->source;
            int view = fold_views(fold, tensor).first;
            const struct view *before = &model_weight(original, tensor->role, tensor->layer)->views[view];
            assert_true(view_distance(&tensor->views[view], before) > 0.1);
        }
}

TEST(folds_change_the_weights_and_not_the_logits)
{
    char *folder = path_join(getenv("TINY"), "../logits");
    struct name_list files = folder_list(folder, ".json");
    for (int i = 0; i < files.count; i++) {
        struct model original = {0}, folded = {0};
        struct folding folding;
        json_decref(save_recorded(files.names[i]));
        open_model(&original, "m");
        open_model(&folded, "m");
        fold_everything(&folding, &folded);
        check_weights_changed(&folding, &original);
        check_linears_follow(&folded);

        float *expected = logits_of(&original, isa_best(), LATENT_CHEAPER);
        float *found = logits_of(&folded, isa_best(), LATENT_CHEAPER);
        double error = relative_error(found, expected, LENGTH * VOCABULARY);
        if (!(error < 1e-4))
            print_error("%s is %g off\n", files.names[i], error);
        assert_true(error < 1e-4);
        free(found);
        free(expected);
        folding_free(&folding);
        model_close(&folded);
        model_close(&original);
    }
    name_list_free(&files);
    free(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(checkpoints_and_their_gguf_give_the_recorded_logits),
        scratch_test(every_architecture_gains_from_calibration_and_meets_a_size),
        scratch_test(both_forms_of_latent_attention_are_equal),
        scratch_test(pruning_keeps_the_kinds_of_layers_true),
        scratch_test(folds_change_the_weights_and_not_the_logits),
    };
    return cmocka_run_group_tests_name("architectures", tests, NULL, NULL);
}
