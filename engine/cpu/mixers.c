/* The parallel loops around the kernels that mix positions. */
#include "engine/cpu/cpu.h"

#include "engine/formulas.h"

#include <math.h>
#include <omp.h>
#include <stdlib.h>

static bool reserve_scratch(struct cpu_backend *cpu, int64_t more_bytes, struct error *err)
{
    for (int i = 0; i < cpu->threads; i++)
        if (!buffer_reserve(&cpu->workers[i].scratch, cpu->attention->scratch_bytes, err) ||
            !buffer_reserve(&cpu->workers[i].stored, more_bytes, err))
            return false;
    return true;
}

bool cpu_attend(struct backend *backend, const struct attention *attention, struct error *err)
{
    struct cpu_backend *cpu = cpu_of(backend);
    const float *sinks;
    if (!cpu_load_vector(cpu, attention->sinks, 0, &sinks, err) || !reserve_scratch(cpu, 0, err))
        return false;

    int heads = (int)(attention->queries.columns / attention->head_size), height = cpu->attention->queries;
    int64_t tiles = divide_up(attention->queries.rows / attention->chunks, height);
#pragma omp parallel for collapse(3) schedule(dynamic) num_threads(cpu->threads)
    for (int64_t chunk = 0; chunk < attention->chunks; chunk++)
        for (int head = 0; head < heads; head++)
            for (int64_t tile = 0; tile < tiles; tile++) /* the longest first */
                cpu->attention->attend(attention, chunk, head, sinks ? sinks[head] : -INFINITY,
                                       (tiles - 1 - tile) * height, cpu->workers[omp_get_thread_num()].scratch.data);
    return true;
}

/* Sets the bits of the `top` largest of `count` values; of equals, the earlier. It finds the least of them by bytes. */
static void mark_best(const float *values, int64_t stride, int64_t count, int64_t top, uint32_t *ranks, uint32_t *bits)
{
    uint32_t least = 0;
    for (int64_t i = 0; i < count; i++)
        ranks[i] = rank_of(values[i * stride]);
    for (int shift = 24; count > top && shift >= 0; shift -= 8) {
        int64_t counts[256] = {0};
        uint32_t digit = 255;
        for (int64_t i = 0; i < count; i++)
            counts[ranks[i] >> shift & 255] += ranks[i] >> shift >> 8 == least >> shift >> 8;
        for (; counts[digit] < top; digit--)
            top -= counts[digit];
        least |= digit << shift;
    }
    for (int64_t i = 0; i < count; i++)
        if (ranks[i] > least || (ranks[i] == least && top-- > 0))
            bits[i / 32] |= 1U << i % 32;
}

bool cpu_choose_keys(struct backend *backend, const struct key_choice *choice, struct key_mask *mask, struct error *err)
{
    struct cpu_backend *cpu = cpu_of(backend);
    int64_t length = choice->keys.rows / choice->chunks, height = cpu->attention->queries,
            tiles = divide_up(length, height);
    mask->words = divide_up(length, 32);
    if (!buffer_reserve(&mask->bits, 4 * mask->words * choice->keys.rows, err) ||
        !reserve_scratch(cpu, type_bytes(TYPE_F32, length * (height + 1)), err))
        return false;
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(cpu->threads)
    for (int64_t chunk = 0; chunk < choice->chunks; chunk++)
        for (int64_t tile = 0; tile < tiles; tile++) {
            struct worker *worker = &cpu->workers[omp_get_thread_num()];
            float *worth = worker->stored.data;
            int64_t first = (tiles - 1 - tile) * height;
            cpu->attention->weigh_keys(choice, chunk, first, worker->scratch.data, worth);
            for (int64_t query = first; query < MIN(first + height, length); query++) {
                uint32_t *bits = (uint32_t *)mask->bits.data + (chunk * length + query) * mask->words;
                memset(bits, 0, 4 * (size_t)mask->words);
                mark_best(worth + query - first, height, query + 1, choice->top, (uint32_t *)(worth + length * height),
                          bits);
            }
        }
    return true;
}

bool cpu_delta(struct backend *backend, const struct delta_rule *rule, struct error *err)
{
    struct cpu_backend *cpu = cpu_of(backend);
    const float *by_channel, *decay, *bias;
    if (!cpu_load_vector(cpu, rule->convolution, 0, &by_channel, err) ||
        !cpu_load_vector(cpu, rule->decay, 1, &decay, err) || !cpu_load_vector(cpu, rule->bias, 2, &bias, err))
        return false;
    int64_t channels = rule->inputs.columns, pieces = divide_up(rule->net.size, cpu->delta->channels);
    float *taps = alloc_zeroed((size_t)(channels * rule->net.kernel), sizeof *taps);
    for (int64_t i = 0; i < channels * rule->net.kernel; i++)
        taps[i % rule->net.kernel * channels + i / rule->net.kernel] = by_channel[i];
#pragma omp parallel for
    for (int64_t row = 0; row < rule->inputs.rows; row++)
        cpu->delta->convolve(rule, taps, row);
    free(taps);

#pragma omp parallel for collapse(3) schedule(dynamic)
    for (int64_t chunk = 0; chunk < rule->chunks; chunk++)
        for (int head = 0; head < rule->net.value_heads; head++)
            for (int piece = 0; piece < pieces; piece++)
                cpu->delta->scan(rule, chunk, head, piece * cpu->delta->channels, decay[head], bias[head]);
    return true;
}
