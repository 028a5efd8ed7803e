/* Exposes libingot to the Python tests. Besides the shared protocol:
 *
 *     ingot_probe decode TYPE     each run of blocks to its F32 values
 *     ingot_probe tile BITS       each i32 row count and i8 codes to AMX tiles
 *     ingot_probe experts MODEL   given records of a folder name, then (i32 expert, f32 weight) choices, then F32
 *                                 inputs: the F32 output of layer 1's routed experts
 *     ingot_probe isas            the instruction sets that this CPU runs
 *
 * A last argument forces an instruction set. */
#include "tests/interop/probe_io.h"

#include "converters/kt/folder.h"
#include "converters/reader.h"
#include "engine/steps.h"
#include "engine/tokenizer/tokenizer.h"
#include "formats/layout/codec.h"
#include "tests/support/logits.h"

static void decode(enum type type, enum isa isa)
{
    uint32_t size;
    for (void *blocks; (blocks = read_record(&size)); free(blocks)) {
        size_t count = (size_t)size / (size_t)type_traits[type].bytes * (size_t)type_traits[type].block;
        float *values = alloc_zeroed(count, sizeof *values);
        codec_for(isa)->decode(type, blocks, (int64_t)count, values);
        write_record(values, count * sizeof *values);
        free(values);
    }
}

static void tile(int bits)
{
    uint32_t size;
    for (int32_t *rows; (rows = read_record(&size)); free(rows)) {
        int64_t count = size - (int64_t)sizeof *rows;
        uint8_t *packed = alloc_zeroed((size_t)count, 1);
        amx_pack((struct amx_shape){bits, *rows, count / *rows}, (const uint8_t *)(rows + 1), 0, packed);
        write_record(packed, (size_t)amx_bytes(bits, count));
        free(packed);
    }
}

static void run_experts(struct model *model, enum isa isa)
{
    uint32_t sizes[3];
    char *folder = read_record(&sizes[0]);
    struct choice *choices = read_record(&sizes[1]);
    float *values = read_record(&sizes[2]);
    require(folder && choices && values, "expected three records");
    folder[sizes[0]] = '\0';

    int64_t width = model->hp.embd, tokens = sizes[2] / (int64_t)sizeof *values / width;
    struct engine engine = engine_open(cpu_backend_open(isa));
    struct pass pass;
    struct routing routing;
    struct matrix input = {0};
    struct error err;
    require(kt_overlay(model, folder, &err) && pass_open(&pass, &engine, model, ARITHMETIC_RUNTIME, tokens, &err) &&
                OP(&pass, reserve, &pass.hidden_memory, tokens, width, &pass.hidden, &err) &&
                OP(&pass, reserve, &engine.normed, tokens, width, &input, &err),
            err.text);
    OP(&pass, clear, pass.hidden);
    OP(&pass, upload, values, input);
    operand_set(&engine.input, input, ARITHMETIC_RUNTIME);
    routing_group(&routing, &model->hp, choices, tokens);
    require(step_experts(&pass, 1, &routing, &err), err.text);
    OP(&pass, download, pass.hidden, values);
    write_record(values, sizes[2]);

    routing_free(&routing);
    pass_close(&pass);
    engine_close(&engine);
    free(values);
    free(choices);
    free(folder);
}

static void tokenize(const struct model *model)
{
    struct tokenizer tokenizer = {0};
    struct error err;
    uint32_t size;
    require(tokenizer_open(&tokenizer, &model->meta, &err), err.text);
    for (char *text; (text = read_record(&size)); free(text)) {
        struct token_list tokens = {0};
        require(tokenizer_encode(&tokenizer, (struct span){text, size}, &tokens, &err), err.text);
        write_record(tokens.ids, (size_t)tokens.count * sizeof *tokens.ids);
        free(tokens.ids);
    }
    tokenizer_close(&tokenizer);
}

static void run(const struct model *model, enum isa isa)
{
    uint32_t size;
    for (int32_t *ids; (ids = read_record(&size)); free(ids)) {
        int64_t length = size / (int64_t)sizeof *ids;
        struct error err;
        float *logits = all_logits(model, isa, model_is_quantized(model) ? ARITHMETIC_RUNTIME : ARITHMETIC_EXACT, ids,
                                   length, &err);
        require(logits != NULL, err.text);
        write_record(logits, (size_t)(length * model->hp.vocab) * sizeof *logits);
        free(logits);
    }
}

int main(int argc, char **argv)
{
    struct error err;
    enum isa isa = isa_best();
    for (enum isa each = 0; argc == 2 && each <= isa; each++)
        puts(isa_name(each));
    if (argc < 3)
        return argc != 2;
    require(argc == 3 || isa_parse(argv[3], &isa, &err), err.text);
    if (strcmp(argv[1], "decode") == 0) {
        require(type_from_name(argv[2]) != TYPE_NONE, "unknown type");
        decode(type_from_name(argv[2]), isa);
        return 0;
    }
    if (strcmp(argv[1], "tile") == 0) {
        tile(argv[2][0] - '0');
        return 0;
    }

    struct model model = {0};
    bool tokens = strcmp(argv[1], "tokens") == 0;
    struct read_options options = {tokens ? READ_VOCABULARY : READ_MODEL, NULL, &(struct reporter){0}};
    require(model_open(&model, argv[2], &options, &err), err.text);
    if (tokens)
        tokenize(&model);
    else if (strcmp(argv[1], "experts") == 0)
        run_experts(&model, isa);
    else
        run(&model, isa);
    model_close(&model);
    return 0;
}
