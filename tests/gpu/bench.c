/* The GPU's benchmarks, on seeded checkpoints and text that it writes itself. An argument divides every width. */
#include "common/half.h"
#include "engine/cuda/gpu.h"
#include "tests/support/fixture.h"

#include <math.h>
#include <omp.h>
#include <stdio.h>

#define CONTEXT 512
#define HEAD_SIZE 128
#define POOL (1 << 22)

struct shapes {
    const char *name;
    int layers, width, ff, experts, used, vocab, chunks;
};

/* The layers of Llama-3-8B, and experts about as large as Qwen3-30B-A3B's. */
static const struct shapes cases[] = {
    {"dense", 16, 4096, 14336, 0, 0, 32768, 1024},
    {"experts", 6, 2048, 1024, 96, 8, 32768, 1024},
};
static const struct shapes calibrated = {"calibrated", 4, 2048, 4096, 0, 0, 4096, 64};

static int divisor = 1;
static double flops_ceiling, bytes_ceiling;

static void verdict(const char *what, double value, bool met, const char *target)
{
    printf("  %-58s %10.4g   %s %s\n", what, value, met ? "meets" : "MISSES", target);
}

/* Waits for the queue. */
static double seconds_since(struct device *gpu, double start)
{
    struct error err;
    assert_true(gpu_receive(gpu, gpu_stage(gpu, 4), &err));
    return omp_get_wtime() - start;
}

TEST(ceilings)
{
    enum { REPEATS = 20 };
    struct device *gpu;
    struct error err = {0};
    assert_string_equal(device_open(&gpu, &err) ? "" : err.text, "");
    int64_t size = 8192 / divisor;
    uint16_t *host = alloc_zeroed((size_t)(size * size), sizeof *host);
    uint64_t seed = 1;
    for (int64_t i = 0; i < size * size; i++)
        host[i] = f16_narrow(random_normal(&seed));
    struct gemm_matrix factor = {gpu_put(gpu, 0, host, 2 * size * size), size};
    struct gemm gemm = {size, size, size, 1, factor, factor, {gpu_scratch(gpu, 1, 4 * size * size), size}, 1};
    gemm.a.transposed = true;
    for (int round = 0; round < 2; round++) { /* the first warms up */
        double start = omp_get_wtime();
        for (int i = 0; i < REPEATS; i++)
            gpu_gemm(gpu, gemm);
        flops_ceiling = 2 * REPEATS * pow((double)size, 3) / seconds_since(gpu, start);
        start = omp_get_wtime();
        for (int i = 0; i < REPEATS; i++)
            gpu_send(gpu, gpu_stage(gpu, gpu_slab_limit(gpu)));
        bytes_ceiling = REPEATS * (double)gpu_slab_limit(gpu) / seconds_since(gpu, start);
    }
    printf("%s: cuBLAS %.4g TFLOP/s, uploads %.3g GB/s\n", device_name(gpu), 1e-12 * flops_ceiling,
           1e-9 * bytes_ceiling);
    free(host);
    device_close(gpu);
}

struct checkpoint_writer {
    json_t *header;
    int64_t bytes;
    double active; /* weights that each token is multiplied with */
};

static void add(struct checkpoint_writer *writer, char *name, int64_t rows, int64_t columns, double share)
{
    struct shape shape = shape_of(rows == 1 ? 1 : 2, columns, rows, 1);
    int64_t end = writer->bytes + 2 * rows * columns;
    json_object_set_new(writer->header, name,
                        json_pack("{ss so s[II]}", "dtype", "BF16", "shape", shape_json(&shape), "data_offsets",
                                  (json_int_t)writer->bytes, (json_int_t)end));
    writer->bytes = end;
    writer->active += share * (double)(rows * columns);
    free(name);
}

/* The last layer's work is mostly for the scored half of the tokens. */
static void add_layer(struct checkpoint_writer *writer, struct shapes s, int layer)
{
#define NAME(format, ...) alloc_printf("model.layers.%d." format ".weight", layer, __VA_ARGS__)
    static const char *const dense[] = {"gate_proj", "down_proj", "up_proj"};
    double share = layer == s.layers - 1 ? 0.5 : 1;
    add(writer, NAME("%s_layernorm", "input"), 1, s.width, 0);
    add(writer, NAME("%s_layernorm", "post_attention"), 1, s.width, 0);
    for (const char *c = "qkvo"; *c; c++)
        add(writer, NAME("self_attn.%c_proj", *c), strchr("kv", *c) ? MAX(s.width / 4, HEAD_SIZE) : s.width, s.width,
            share);
    if (s.experts)
        add(writer, NAME("block_sparse_moe.%s", "gate"), s.experts, s.width, share);
    for (int i = 0; i < 3 * MAX(s.experts, 1); i++)
        add(writer, s.experts ? NAME("block_sparse_moe.experts.%d.w%d", i / 3, i % 3 + 1) : NAME("mlp.%s", dense[i]),
            i % 3 == 1 ? s.width : s.ff, i % 3 == 1 ? s.ff : s.width, s.experts ? share * s.used / s.experts : share);
}

/* Norms are ones. Matrices are runs from a pool of normal values. */
static void write_weights(const struct checkpoint_writer *writer, int width)
{
    uint16_t *pool = alloc_zeroed(3 * (size_t)POOL, sizeof *pool), *ones = pool + 2 * POOL;
    uint64_t seed = 2;
    for (int i = 0; i < 3 * POOL; i++)
        pool[i] = bf16_narrow(i < 2 * POOL ? random_normal(&seed) / sqrtf((float)width) : 1);
    char *header = json_dumps(writer->header, JSON_COMPACT);
    FILE *file = fopen("m/model.safetensors", "wb");
    fwrite(&(uint64_t){round_up((int64_t)strlen(header), 8)}, 8, 1, file);
    fprintf(file, "%-*s", (int)round_up((int64_t)strlen(header), 8), header);
    const char *name;
    json_t *entry;
    json_object_foreach (writer->header, name, entry) {
        const json_t *offsets = json_object_get(entry, "data_offsets");
        int64_t left =
            (json_integer_value(json_array_get(offsets, 1)) - json_integer_value(json_array_get(offsets, 0))) / 2;
        for (; left > 0; left -= POOL)
            fwrite(strstr(name, "norm") ? ones : pool + random_bits(&seed) % POOL, 2, (size_t)MIN(left, POOL), file);
    }
    assert_int_equal(fclose(file), 0);
    free(header);
    free(pool);
}

static void write_words(int64_t count)
{
    char *words = alloc_zeroed(3, (size_t)count);
    uint64_t seed = 3;
    for (int64_t i = 0; i < 3 * count; i++)
        words[i] = (char)(i % 3 ? 'a' + random_bits(&seed) % 26 : ' ');
    write_file("text", words, 3 * (size_t)count);
    free(words);
}

/* Leaves a checkpoint "m" and a "text". */
static struct checkpoint_writer write_case(struct shapes *s)
{
    *s = (struct shapes){s->name,
                         s->layers,
                         MAX(s->width / divisor, 256),
                         (int)round_up(s->ff / divisor, 256),
                         s->experts ? MAX(s->experts / divisor, 2 * s->used) : 0,
                         s->used,
                         MAX(s->vocab / divisor, 1024),
                         MAX(s->chunks / divisor / divisor, 2)};
    struct checkpoint_writer writer = {json_object()};
    add(&writer, alloc_printf("model.embed_tokens.weight"), s->vocab, s->width, 0);
    add(&writer, alloc_printf("lm_head.weight"), s->vocab, s->width, 0.5);
    add(&writer, alloc_printf("model.norm.weight"), 1, s->width, 0);
    for (int layer = 0; layer < s->layers; layer++)
        add_layer(&writer, *s, layer);
    json_t *config = json_pack("{s[s] ss si si si si si si si sf sf}", "architectures",
                               s->experts ? "MixtralForCausalLM" : "LlamaForCausalLM", "model_type",
                               s->experts ? "mixtral" : "llama", "vocab_size", s->vocab, "hidden_size", s->width,
                               "intermediate_size", s->ff, "num_hidden_layers", s->layers, "num_attention_heads",
                               s->width / HEAD_SIZE, "num_key_value_heads", MAX(s->width / HEAD_SIZE / 4, 1),
                               "max_position_embeddings", 4096, "rms_norm_eps", 1e-5, "rope_theta", 1e4);
    if (s->experts)
        json_object_update_new(config,
                               json_pack("{si si}", "num_local_experts", s->experts, "num_experts_per_tok", s->used));
    expect_ok("rm -rf m m.* && mkdir m && cp $TINY/tokenizer* m/");
    assert_int_equal(json_dump_file(config, "m/config.json", 0), 0);
    write_weights(&writer, s->width);
    write_words((int64_t)(s->chunks + 8) * CONTEXT);
    json_decref(config);
    json_decref(writer.header);
    printf("%s: %.3g GB, %d chunks of %d tokens\n", s->name, 1e-9 * (double)writer.bytes, s->chunks, CONTEXT);
    return writer;
}

static double timed(const char *command, int chunks)
{
    double start = omp_get_wtime();
    expect_ok("%s --json --chunks %d", command, chunks);
    double seconds = omp_get_wtime() - start;
    printf("  %8.2f s  %s --chunks %d\n", seconds, command, chunks);
    return seconds;
}

#define SCORE "ingot-perplexity -f text --device "

static void compare_with_transformers(double seconds, int chunks)
{
    double ppl = last_number("ppl");
    expect_ok("if python3 -c 'import torch, transformers'; then python3 $TINY/../../transformers_peer.py m text %d; fi",
              chunks);
    if (!*last_stdout()) {
        printf("  python3 has no transformers to compare with\n");
        return;
    }
    double theirs = last_number("seconds");
    printf("  %8.2f s  transformers on %s: perplexity %.6g, against our %.6g\n", theirs,
           json_text(last_json(), "device"), last_number("ppl"), ppl);
    verdict("speed over transformers'", theirs / seconds, theirs >= 2 * seconds, "2");
}

static void compare_with_cpu(int chunks)
{
    static const char *const keys[] = {"ppl", "kld_mean", "kld_median", "kld_p99", "same_top"};
    double expected[COUNT_OF(keys)];
    timed(SCORE "cpu -m m.gguf --reference m", chunks);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        expected[i] = last_number(keys[i]);
    timed(SCORE "cuda -m m.gguf --reference m", chunks);
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        double ratio = last_number(keys[i]) / expected[i];
        verdict(keys[i], ratio, fabs(ratio - 1) <= 0.01, "the CPU's within 1%");
    }
}

TEST(evaluation)
{
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct shapes s = cases[i];
        struct checkpoint_writer model = write_case(&s);
        double least = (double)model.bytes / bytes_ceiling;
        double share = least / timed(SCORE "cuda -m m", 2), seconds = timed(SCORE "cuda -m m", s.chunks);
        compare_with_transformers(seconds, s.chunks);
        verdict("a short text: share of the ceiling of uploads", share, share >= 0.8, "0.8");
        share = MAX(least, 2 * model.active * s.chunks * CONTEXT / flops_ceiling) / seconds;
        verdict("a long text: share of the lesser ceiling", share, share >= 0.8, "0.8");

        expect_ok("ingot-quantize m m.gguf Q4_K_M && ingot-quantize m m.marlin MARLIN");
        timed(SCORE "cuda -m m.gguf", s.chunks);
        timed(SCORE "cuda -m m.marlin", MAX(s.chunks / 16, 1));
        timed("ingot-imatrix --device cuda -m m -f text --no-ppl -o m.imatrix", s.chunks / 2);
        compare_with_cpu(MIN(s.chunks, 16));
    }
}

TEST(calibration)
{
    struct shapes s = calibrated;
    write_case(&s);
    timed("ingot-quantize --device cpu --calibrate text m m.cpu Q4_K_M", s.chunks);
    timed("ingot-quantize --device cuda --calibrate text m m.cuda Q4_K_M", s.chunks);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest steps[] = {cmocka_unit_test(ceilings), scratch_test(evaluation), scratch_test(calibration)};
    if (argc > 1)
        divisor = MAX((int)strtol(argv[1], NULL, 10), 1);
    setvbuf(stdout, NULL, _IOLBF, 0);
    return cmocka_run_group_tests_name("benchmarks", steps, NULL, NULL);
}
