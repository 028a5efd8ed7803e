/* Exposes libingot to the Python tests. Besides the shared protocol:
 *
 *     ingot_probe decode TYPE     each run of blocks to its F32 values
 *     ingot_probe pack TYPE       each (i32 rows, columns, bits, group; u8 codes; F32 scales) to two records: the
 *                                 codes and the F16 scales in the layout of a folder type
 *     ingot_probe values FOLDER   each (i32 rows, columns, matrices; name) to the F32 values of that module of
 *                                 FOLDER/model.safetensors, which FOLDER/quantize_config.json may describe
 *     ingot_probe experts MODEL   given records of a folder name or none, then (i32 expert, f32 weight) choices,
 *                                 then F32 inputs: the F32 output of layer 1's routed experts
 *     ingot_probe isas            the instruction sets that this CPU runs
 *
 * A last argument forces an instruction set. */
#include "tests/interop/probe_io.h"

#include "converters/folder/folder.h"
#include "converters/kt/kt.h"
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

static void pack(struct packed_format format)
{
    uint32_t size;
    for (int32_t *sizes; (sizes = read_record(&size)); free(sizes)) {
        format.bits = sizes[2];
        format.group = sizes[3];
        format.scale_type = TYPE_F16;
        struct packed_shape shape = {&format, sizes[0], sizes[1]};
        const uint8_t *codes = (const uint8_t *)(sizes + 4);
        const float *scales = (const float *)(codes + shape.rows * shape.columns);
        uint8_t *array = alloc_zeroed(size, 1);
        packed_put_codes(shape, codes, array);
        write_record(array, (size_t)packed_bytes(shape, PACKED_CODES));
        for (int64_t row = 0; row < shape.rows; row++)
            packed_put_scales(shape, scales + row * packed_groups(shape), row, array);
        write_record(array, (size_t)packed_bytes(shape, PACKED_SCALES));
        free(array);
    }
}

static void module_values(const char *folder)
{
    struct model model = {0};
    struct matrix_reader reader = {&model.store, .arena = &model.arena};
    struct error err;
    const struct file *file =
        file_set_open(&model.files, arena_keep(&model.arena, path_join(folder, "model.safetensors")), &err);
    require(file && safetensors_read(file, &model.store, &err) && packing_read(&reader.packing, folder, NULL, &err),
            err.text);
    uint32_t size;
    for (int32_t *sizes; (sizes = read_record(&size)); free(sizes)) {
        struct shape shape = shape_of(sizes[2] > 1 ? 3 : 2, sizes[1], sizes[0], sizes[2]);
        struct view *views = arena_keep(&model.arena, alloc_zeroed((size_t)sizes[2], sizeof *views));
        float *values = arena_keep(&model.arena, alloc_zeroed((size_t)shape_size(&shape), sizeof *values));
        ((char *)sizes)[size] = '\0';
        require(matrix_bind(&reader, (const char *)(sizes + 3), shape, false, views, &err), err.text);
        for (int64_t row = 0; row < sizes[0] * sizes[2]; row++) /* one by one, so that most reads are not aligned */
            require(view_read_values(&views[row / sizes[0]], row % sizes[0], 1, values + row * sizes[1], &err),
                    err.text);
        write_record(values, (size_t)shape_size(&shape) * sizeof *values);
    }
    model_close(&model);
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
    require((!*folder || kt_overlay(model, folder, &err)) &&
                pass_open(&pass, &engine, model, ARITHMETIC_RUNTIME, tokens, &err) &&
                OP(&pass, reserve, &pass.hidden_memory, tokens, width, &pass.hidden, &err) &&
                OP(&pass, reserve, &engine.normed, tokens, width, &input, &err),
            err.text);
    OP(&pass, clear, pass.hidden);
    OP(&pass, upload, values, input);
    operand_set(&engine.input, input, ARITHMETIC_RUNTIME);
    routing_group(&routing, &model->hp, choices, tokens);
    require(step_experts(&pass, 1, &routing, &err), err.text);
    require(OP(&pass, download, pass.hidden, values, &err), err.text);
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
        float *logits =
            all_logits(model, cpu_backend_open(isa), model_is_quantized(model) ? ARITHMETIC_RUNTIME : ARITHMETIC_EXACT,
                       LATENT_CHEAPER, ids, length, &err);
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
    if (strcmp(argv[1], "pack") == 0) {
        require(folder_type_find(argv[2]) != NULL, "unknown type");
        pack(folder_type_find(argv[2])->format);
        return 0;
    }
    if (strcmp(argv[1], "values") == 0) {
        module_values(argv[2]);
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
