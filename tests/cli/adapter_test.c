/* LoRA adapters: merged while streaming, and converted. */
#include "tests/support/fixture.h"

#define WIDE JSON({"hidden_size" : 128, "intermediate_size" : 256})
#define MODULE "model.layers.1.self_attn.k_proj"
#define SHORT "-f $SAMPLE -c 64 --chunks 2"

enum { ROWS = 64, COLUMNS = 128, RANK = 3 };

/* Saves "base", "adapter", and "merged" as it should come out. */
static void save_all(const char *settings, const char *module)
{
    struct fixture merged = fixture_new(WIDE), adapter = {json_object(), json_object()};
    char *names[] = {alloc_printf("base_model.model.%s.lora_A.weight", module),
                     alloc_printf("base_model.model.%s.lora_B.weight", module)};
    const float *right = fixture_add(&adapter, names[0], shape_of(2, COLUMNS, RANK, 1))->values;
    const float *left = fixture_add(&adapter, names[1], shape_of(2, RANK, ROWS, 1))->values;
    struct fixture_tensor *weight = fixture_find(&merged, MODULE ".weight");
    weight->dtype = "F32";
    for (int i = 0; i < ROWS * COLUMNS; i++)
        for (int k = 0; k < RANK; k++)
            weight->values[i] += 2 * left[i / COLUMNS * RANK + k] * right[k * COLUMNS + i % COLUMNS];
    patch(adapter.config, JSON({"peft_type" : "LORA", "lora_alpha" : 6, "base_model_name_or_path" : "owner/base"}));
    patch(adapter.config, settings);
    fixture_save(&merged, "merged", 1);
    fixture_save(&adapter, "adapter", 1);
    save_model("base", WIDE);
    expect_ok("cd adapter && mv config.json adapter_config.json && mv model.safetensors adapter_model.safetensors");
    free(names[0]);
    free(names[1]);
}

TEST(every_command_merges_an_adapter)
{
    save_all("{}", MODULE);
    expect_ok("ingot-quantize --model-name m merged expected.gguf Q5_0 && ingot-convert --model-name m base base.gguf");
    expect_ok("ingot-convert adapter --base base && test -f adapter/adapter-F32.gguf");
    expect_key("adapter/adapter-F32.gguf", "adapter.lora.alpha", "6.0");
    expect_ok("for base in base base.gguf; do for adapter in adapter adapter/adapter-F32.gguf; do "
              "ingot-quantize --force --model-name m --lora $adapter $base found.gguf Q5_0 && cmp found.gguf "
              "expected.gguf || exit; done; done");
    expect_ok("ingot-quantize merged expected W4A16 && ingot-quantize --lora adapter base found W4A16 && diff -r found "
              "expected");
    expect_ok("ingot-convert --lora adapter base floats.gguf --outtype f32");
    expect(0, "at worst 0.000000", "ingot-inspect floats.gguf --against merged");

    expect_ok("ingot-perplexity -m base --lora adapter --reference merged --max-kld 1e-7 " SHORT);
    expect_ok("ingot-perplexity -m merged --reference base --reference-lora adapter --max-kld 1e-7 " SHORT);
    expect(3, "", "ingot-perplexity -m base --reference merged --max-kld 1e-3 " SHORT);
}

TEST(an_adapter_that_does_not_fit_is_refused)
{
    save_all("{}", "model.layers.2.self_attn.k_proj");
    expect_refusal("the adapter is for another model", "ingot-convert --lora adapter base out");
    save_all("{}", "model.layers.1.self_attn.q_proj");
    expect_refusal("expected 128x3, found 64x3", "ingot-convert --lora adapter base out");
    save_all(JSON({"use_dora" : true}), MODULE);
    expect_refusal("use_dora is not supported", "ingot-convert --lora adapter base out");
    save_all(JSON({"init_lora_weights" : "pissa"}), MODULE);
    expect_refusal("changed the base model", "ingot-convert --lora adapter base out");

    save_all("{}", MODULE);
    expect_usage("is an adapter for 'owner/base'; pass --base", "ingot-convert adapter out");
    expect_refusal("pass this folder to --lora", "ingot-quantize adapter out Q4_0");
    expect_usage("takes one adapter", "ingot-convert --lora adapter --lora adapter base out");
    expect_refusal("not as a GGUF",
                   "ingot-convert adapter a.gguf --base base && ingot-quantize --lora a.gguf base out W4A16");
    expect_refusal("for llama, not for qwen3moe", "ingot-convert --lora a.gguf $TINY out");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_command_merges_an_adapter),
        scratch_test(an_adapter_that_does_not_fit_is_refused),
    };
    return cmocka_run_group_tests_name("adapters", tests, NULL, NULL);
}
