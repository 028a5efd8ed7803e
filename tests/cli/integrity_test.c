/* ingot-inspect's validation and digests, and input files as editors re-save them. */
#include "tests/support/fixture.h"

#include <math.h>

TEST(every_kind_of_file_validates)
{
    static const char *const files[][2] = {
        {"$TINY", "a model"},
        {"q-00001-of-00003.gguf", "a model"},
        {"w4", "a model"},
        {"$TINY --experts amx", "a model"},
        {"amx", "a container"},
        {"$TINY/model.safetensors", "a container"},
        {"other.gguf", "a container"},
        {"i.gguf", "an importance matrix"},
        {"i.dat", "an importance matrix"},
        {"ref", "a stored reference"},
    };
    expect_ok("ingot-quantize --split-max-tensors 9 $TINY q.gguf Q4_0 && ingot-quantize $TINY w4 W4A16 && "
              "ingot-quantize $TINY amx AMXINT4 && ingot-convert q-00001* other.gguf --override-kv "
              "general.architecture=str:x && "
              "ingot-imatrix -m $TINY -f $SAMPLE -c 32 --chunks 2 -o i.gguf && ingot-imatrix --in-file i.gguf -o i.dat "
              "--output-format dat && "
              "ingot-perplexity -m $TINY -f $SAMPLE -c 32 --chunks 2 --save-reference ref");
    for (size_t i = 0; i < COUNT_OF(files); i++)
        expect(0, files[i][1], "ingot-inspect --validate %s", files[i][0]);
}

TEST(quick_digests_show_no_progress)
{
    expect_ok("ingot-inspect --sha256 $TINY 2>log && ingot-inspect --digests $TINY 2>>log && test ! -s log");
}

TEST(validation_names_the_fault)
{
    struct fixture fixture = fixture_new(MIXTRAL);
    fixture_find(&fixture, "model.layers.1.block_sparse_moe.experts.2.w2.weight")->values[FIXTURE_FF + 3] = NAN;
    fixture_save(&fixture, "m", 1);
    expect(1, "blk.1.ffn_down_exps.weight: expert 2: row 1, column 3: the weight is NaN", "ingot-inspect --validate m");
    expect(1, "experts.2.w2.weight: row 1, column 3", "ingot-inspect --validate m/model.safetensors");
    expect_ok("ingot-convert $TINY f.gguf && ingot-convert f.gguf keyless.gguf --remove-kv qwen3moe.block_count");
    expect(1, "block_count", "ingot-inspect --validate keyless.gguf");
    expect(1, "cut.gguf", "head -c -100 f.gguf >cut.gguf && ingot-inspect --validate cut.gguf");
    expect(1, "sample.txt", "ingot-inspect --validate $SAMPLE");
}

TEST(tensor_digests_survive_a_split_and_locate_damage)
{
    expect_ok("ingot-quantize $TINY q.gguf Q4_0 && ingot-inspect --digests q.gguf >list && ingot-convert q.gguf s.gguf "
              "--split-max-tensors 9");
    expect(0, "All digests match: 26 of tensors", "ingot-inspect s-00001* --check list");
    expect_ok("printf x | dd of=q.gguf conv=notrunc bs=1 seek=$(($(stat -c %%s q.gguf) - 9))");
    expect(1, "list:\n  blk.1.ffn_up_exps.weight differs", "ingot-inspect q.gguf --check list");
    expect(1, "is not in the list", "tail -n +2 list >short && ingot-inspect s-00001* --check short");
    expect(1, "extra is missing",
           "echo 'xxh64  0123456789abcdef  extra' >>list && ingot-inspect s-00001* --check list");
    expect(1, "line 28 is neither", "echo junk >>list && ingot-inspect s-00001* --check list");
    expect(1, "lists no digests", ": >list && ingot-inspect s-00001* --check list");
}

TEST(file_lists_interchange_with_sha256sum)
{
    expect_ok("ingot-quantize $TINY m W4A16 && ingot-inspect --sha256 m >m/SHA256SUMS && cd m && sha256sum --check "
              "--strict SHA256SUMS");
    expect(0, "All digests match", "ingot-inspect m --check m/SHA256SUMS");
    expect(1, "config.json differs", "echo >>m/config.json && ingot-inspect m --check m/SHA256SUMS");
    expect(1, "tokenizer.json is missing", "rm m/tokenizer.json && ingot-inspect m --check m/SHA256SUMS");
    expect_ok("ingot-quantize --split-max-tensors 9 $TINY q.gguf Q4_0 && ingot-convert $TINY other.gguf");
    expect(0, "3 of files",
           "(printf '\\357\\273\\277'; sha256sum -b ./*.gguf | sed 's/$/\\r/') >sums && ingot-inspect q-00001* --check "
           "sums");
}

/* The second column says whether the result must be the clean file's, and not a refusal. */
static const struct {
    const char *filter;
    bool accepted;
} editors[] = {
    {"(printf '\\357\\273\\277'; cat)", true}, {"sed 's/$/\\r/'", true},
    {"iconv -f UTF-8 -t UTF-16", false},       {"iconv -f UTF-8 -t UTF-16BE", false},
    {"iconv -f UTF-8 -t UTF-32", false},
};

#define QUANTIZE "ingot-quantize --tensor-type-file m/rules --metadata m/card.json --chat-template-file m/chat m "

TEST(resaved_files_give_the_same_output_or_name_the_cause)
{
    static const char *const files[] = {
        "config.json", "tokenizer.json", "tokenizer_config.json", "generation_config.json", "rules", "card.json",
        "chat"};
    save_model("m", "{}");
    write_text("m/tokenizer_config.json", "{\n\"add_bos_token\": true\n}\n");
    write_text("m/generation_config.json", "{\n\"eos_token_id\": [0, 5]\n}\n");
    write_text("m/rules", "attn_q=q8_0\nffn_up=q5_0\n");
    write_text("m/card.json", "{\n\"general.name\": \"caf\xC3\xA9\"\n}\n");
    write_text("m/chat", "{{ messages }}\n{{ more }}\n");
    expect_ok(QUANTIZE "clean.gguf Q4_0");
    for (size_t f = 0; f < COUNT_OF(files); f++)
        for (size_t e = 0; e < COUNT_OF(editors); e++) {
            expect_ok("mv m/%s kept && cat kept | %s >m/%s", files[f], editors[e].filter, files[f]);
            if (editors[e].accepted)
                expect_ok(QUANTIZE "same.gguf Q4_0 --force && cmp same.gguf clean.gguf");
            else
                expect(1, files[f], QUANTIZE "out.gguf Q4_0");
            assert_true(editors[e].accepted || last_printed("UTF-8"));
            expect_ok("mv kept m/%s", files[f]);
        }
    expect_refusal("UTF-8", "iconv -f UTF-8 -t ISO-8859-1 m/card.json >latin && mv latin m/card.json && " QUANTIZE
                            "out.gguf Q4_0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_kind_of_file_validates),
        scratch_test(quick_digests_show_no_progress),
        scratch_test(validation_names_the_fault),
        scratch_test(tensor_digests_survive_a_split_and_locate_damage),
        scratch_test(file_lists_interchange_with_sha256sum),
        scratch_test(resaved_files_give_the_same_output_or_name_the_cause),
    };
    return cmocka_run_group_tests_name("integrity", tests, NULL, NULL);
}
