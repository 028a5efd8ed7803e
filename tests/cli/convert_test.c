/* ingot-convert and ingot-inspect on GGUF files: naming, splitting, merging, editing, and keeping files safe. */
#include "formats/gguf.h"
#include "tests/support/fixture.h"

static void make_gguf(void)
{
    save_model("m", "{}");
    expect_ok("ingot-convert m in.gguf");
}

TEST(output_names)
{
    save_model("m", "{}");
    expect_ok("ingot-convert m && test -f m/m-BF16.gguf");
    expect_ok("mkdir d && ingot-convert m --outfile d --outtype f32 && test -f d/m-F32.gguf");
    expect_ok("ingot-convert m --outfile 'x-{ftype}.gguf' --outtype=q8_0 --use-temp-file && test -f x-q8_0.gguf");
    expect_key("x-q8_0.gguf", "general.file_type", "7");
    expect(0, "Would write out.gguf", "ingot-convert m out.gguf --dry-run");
    expect_no_output();
    expect(0, "0 tensors", "rm m/*.safetensors && ingot-convert m v.gguf --vocab-only && ingot-inspect v.gguf");
}

TEST(usage)
{
    static const char *const commands[] = {"convert", "quantize", "perplexity", "inspect"};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        expect(0, "--threads", "ingot-%s --help", commands[i]);
        expect(0, INGOT_VERSION, "ingot-%s --version", commands[i]);
        expect_usage("expected", "ingot-%s", commands[i]);
        expect_usage("unknown option --nonsense", "ingot-%s --nonsense", commands[i]);
        expect_usage("-t needs a value", "ingot-%s -t", commands[i]);
    }
    expect(0, "Qwen3MoeForCausalLM", "ingot-convert --print-supported-models");
    expect_usage("--mmproj is not supported", "ingot-convert $TINY out.gguf --mmproj");
    expect_usage("--outtype q4_0 is not supported", "ingot-convert $TINY out.gguf --outtype q4_0");
    expect_usage("'5X' is not a size", "ingot-convert $TINY out.gguf --split-max-size 5X");
    expect_usage("unknown instruction set", "ingot-convert $TINY out.gguf --isa mmx");
    expect(1, "cannot write the result", "ingot-inspect $TINY >/dev/full");
}

TEST(split_and_merge_give_back_the_same_bytes)
{
    make_gguf();
    expect_ok("ingot-convert in.gguf s.gguf --split-max-size 170K --json");
    size_t index;
    json_t *file;
    assert_int_equal(json_array_size(json_object_get(last_json(), "files")), 3);
    json_array_foreach (json_object_get(last_json(), "files"), index, file)
        assert_in_range(json_integer_value(json_object_get(file, "bytes")), 1, 170000);
    expect_ok("ingot-convert --merge s-00001-of-00003.gguf merged.gguf && cmp merged.gguf in.gguf");

    expect_ok("ingot-convert --split --split-max-tensors 8 --no-tensor-first-split in.gguf t");
    expect_ok("ingot-convert t-00001-of-00004.gguf merged.gguf --force && cmp merged.gguf in.gguf");
    expect(0, "a tensor cannot span files", "ingot-convert in.gguf u --split-max-size 100K");
}

TEST(a_broken_split_set_is_refused)
{
    make_gguf();
    expect_ok("ingot-convert in.gguf s --split-max-tensors 6");
    expect_refusal("give the one named *-00001-of-00004.gguf", "ingot-convert s-00002-of-00004.gguf out.gguf");
    expect_ok("rm s-00002* && truncate -s -100 s-00004*");
    expect_refusal("s-00002-of-00004.gguf: No such file", "ingot-convert s-00001-of-00004.gguf out.gguf");
    assert_true(last_printed("s-00004-of-00004.gguf: is cut short"));
}

TEST(metadata_edits)
{
    make_gguf();
    write_text("meta.json",
               JSON({"general.author" : "me", "general.tags" : ["x"], "general.base_models" : [ {"name" : "b"} ]}));
    write_text("chat.jinja", "{{ messages }}");
    expect_ok("ingot-convert in.gguf e.gguf --model-name New --metadata meta.json --chat-template-file chat.jinja "
              "--override-kv llama.context_length=int:99 --override-kv llama.rope.freq_base=float:5e5 "
              "--override-kv a.b=str:c=d:e --remove-kv general.size_label");
    expect_key("e.gguf", "general.name", "\"New\"");
    expect_key("e.gguf", "general.author", "\"me\"");
    expect_key("e.gguf", "general.base_model.0.name", "\"b\"");
    expect_key("e.gguf", "tokenizer.chat_template", "\"{{ messages }}\"");
    expect_key("e.gguf", "llama.context_length", "99");
    expect_key("e.gguf", "llama.rope.freq_base", "500000.0");
    expect_key("e.gguf", "a.b", "\"c=d:e\"");
    expect(1, "has no key", "ingot-inspect e.gguf --key general.size_label");
    expect_ok("tail -c 300000 in.gguf >a && tail -c 300000 e.gguf >b && cmp a b");

    expect_usage("type float", "ingot-convert in.gguf out.gguf --override-kv llama.rope.freq_base=int:5");
    expect_usage("does not fit the key's type, u32",
                 "ingot-convert in.gguf out.gguf --override-kv llama.block_count=int:-1");
    expect_usage("layout", "ingot-convert in.gguf out.gguf --override-kv general.alignment=int:64");
    expect_usage("expected KEY=int:", "ingot-convert in.gguf out.gguf --override-kv key=5");
    expect_usage("has no key nothing", "ingot-convert in.gguf out.gguf --remove-kv nothing");
}

TEST(any_architecture_can_be_split_but_not_quantized)
{
    make_gguf();
    expect_ok("ingot-convert in.gguf other.gguf --override-kv general.architecture=str:mamba");
    expect_ok("ingot-convert other.gguf s --split-max-tensors 11 && ingot-inspect s-00001-of-00002.gguf");
    expect_refusal("'mamba' is not supported; these are: llama", "ingot-quantize other.gguf out.gguf Q8_0");
}

TEST(text_from_a_file_reaches_the_terminal_as_text)
{
    make_gguf();
    expect_ok("ingot-convert in.gguf e.gguf --override-kv \"general.architecture=str:$(printf '\\033[2J\\377')\"");
    expect(0, "\\x1b[2J\\xff", "ingot-inspect e.gguf");
    assert_false(last_printed("\033"));
    expect(1, "\\x1b[2J\\xff", "ingot-quantize e.gguf out.gguf Q8_0");
    assert_false(last_printed("\033"));
    expect_ok("ingot-inspect e.gguf --json");
    assert_string_equal(json_text(last_json(), "format"), "gguf");
}

TEST(the_input_is_never_the_output)
{
    make_gguf();
    expect_ok("cp in.gguf copy && ln in.gguf hard.gguf && ln -s in.gguf soft.gguf && ln in.gguf p.gguf.partial");
    expect(1, "is the input", "ingot-convert in.gguf ./in.gguf --force");
    expect(1, "is the input", "ingot-convert in.gguf hard.gguf --force");
    expect(1, "is the input", "ingot-quantize --force in.gguf soft.gguf Q8_0");
    expect(1, "is the input", "ingot-convert in.gguf p.gguf");
    expect(1, "is the input", "ingot-convert m m/model.safetensors --force");
    expect(1, "is the input", "ingot-convert m m/config.json --force");
    expect(1, "not a regular file", "mkfifo pipe && ingot-convert in.gguf pipe --force");
    expect_ok("cmp in.gguf copy");
}

TEST(an_output_is_replaced_only_when_asked_and_only_whole)
{
    make_gguf();
    write_text("old.gguf", "precious");
    expect(1, "already exists; pass --force", "ingot-convert in.gguf old.gguf");
    expect(1, "File too large", "ulimit -f 100 && ingot-convert in.gguf old.gguf --force");
    expect_ok("test $(cat old.gguf) = precious && test ! -e old.gguf.partial");
    expect_ok("ingot-convert in.gguf old.gguf --force && cmp old.gguf in.gguf");
    expect(1, "No such file", "ingot-convert in.gguf missing/x.gguf");
    expect(1, "another process is writing", "flock busy.gguf.partial ingot-convert in.gguf busy.gguf");
}

static void expect_header_refused(struct text *header, const char *message)
{
    write_file("bad.gguf", header->data, header->size);
    text_free(header);
    expect(1, message, "truncate -s 4G bad.gguf && ingot-inspect bad.gguf");
}

TEST(headers_past_the_limits_are_refused)
{
    struct text header = {0};
    gguf_add_counts(&header, (int64_t)1 << 40, 0);
    expect_header_refused(&header, "the limits are");

    struct meta meta = {0};
    meta_put(&meta, "big", META_U8, true)->count = 3000 * MIB;
    gguf_add_counts(&header, 0, 1);
    gguf_add_keys(&header, &meta);
    expect_header_refused(&header, "larger than the limit of 200 MiB");
    meta_put(&meta, "big", META_ARRAY, true)->count = 1;
    gguf_add_counts(&header, 0, 1);
    gguf_add_keys(&header, &meta);
    expect_header_refused(&header, "nested arrays");
    meta_free(&meta);

    struct shape huge = shape_of(3, INT32_MAX, INT32_MAX, INT32_MAX);
    gguf_add_counts(&header, 1, 0);
    gguf_add_tensor(&header, "t", &huge, TYPE_F32, 0);
    expect_header_refused(&header, "t: the shape is empty or past the limits");
    expect(1, "is not a GGUF file; for a checkpoint, give its folder", "ingot-inspect $TINY/model.safetensors");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(output_names),
        scratch_test(usage),
        scratch_test(split_and_merge_give_back_the_same_bytes),
        scratch_test(a_broken_split_set_is_refused),
        scratch_test(metadata_edits),
        scratch_test(any_architecture_can_be_split_but_not_quantized),
        scratch_test(text_from_a_file_reaches_the_terminal_as_text),
        scratch_test(the_input_is_never_the_output),
        scratch_test(an_output_is_replaced_only_when_asked_and_only_whole),
        scratch_test(headers_past_the_limits_are_refused),
    };
    return cmocka_run_group_tests_name("convert", tests, NULL, NULL);
}
