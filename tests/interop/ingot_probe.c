/* Exposes libingot to the Python tests. Besides the shared protocol:
 *
 *     ingot_probe decode TYPE     each run of blocks to its F32 values
 *     ingot_probe isas            the instruction sets that this CPU runs
 *
 * A last argument forces an instruction set. */
#include "tests/interop/probe_io.h"

#include "converters/reader.h"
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

    struct model model = {0};
    bool tokens = strcmp(argv[1], "tokens") == 0;
    struct read_options options = {tokens ? READ_VOCABULARY : READ_MODEL, NULL, &(struct reporter){0}};
    require(model_open(&model, argv[2], &options, &err), err.text);
    if (tokens)
        tokenize(&model);
    else
        run(&model, isa);
    model_close(&model);
    return 0;
}
