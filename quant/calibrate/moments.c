#include "quant/calibrate/moments.h"

#define SLAB_ROWS 512 /* of a packed matrix */
#define TASK_ROWS 516 /* of a result; a multiple of the kernel's height */
#define DEVICE_SLAB_TOKENS 1024

struct slab_of_tokens {
    const struct panel_kernels *kernels;
    struct panels inputs, misses;
    int64_t rows;
};

static void pack_row(const struct panel_kernels *kernels, struct samples samples, struct range tokens, int64_t row,
                     struct panels to)
{
    int64_t first = tokens.first + row * kernels->tokens_per_row;
    struct weighted_row pair[2] = {samples.rows[first], samples.rows[MIN(first + 1, tokens.end - 1)]};
    pair[1].weight = first + 1 < tokens.end ? pair[1].weight : 0;
    kernels->pack(pair, samples.columns, to, row);
}

/* Shares its tasks among the threads of the enclosing parallel region. */
static void add_crossed(const struct slab_of_tokens *slab, struct panels right, bool symmetric, struct panels sums)
{
    int threads = threads_for_each(divide_up(sums.rows, TASK_ROWS) * sums.count);
#pragma omp for schedule(dynamic) collapse(2) nowait
    for (int64_t first = 0; first < sums.rows; first += TASK_ROWS)
        for (int64_t panel = 0; panel < sums.count; panel++) {
            int64_t end = MIN(first + TASK_ROWS, symmetric ? MIN((panel + 1) << sums.shift, sums.rows) : sums.rows);
            slab->kernels->multiply(&(struct panel_product){slab->inputs,
                                                            true,
                                                            panel_row(right, panel, 0),
                                                            panel_row(sums, panel, 0),
                                                            {first, end},
                                                            {0, slab->rows},
                                                            1,
                                                            threads,
                                                            true});
        }
}

static void summarize(struct moments_of_inputs *moments, struct samples inputs)
{
    double squares = 0, fourths = 0, trace = 0;
    for (int64_t t = 0; t < inputs.count; t++) {
        double square = (double)inputs.rows[t].weight * inputs.rows[t].weight;
        squares += square;
        fourths += square * square;
    }
    for (int64_t i = 0; i < inputs.columns; i++)
        trace += moments_square(moments, i, i);
    moments->tokens = trace > 0 ? squares * squares / fourths : 0;
    moments->mean_diagonal = trace / (double)inputs.columns;
}

/* The two halves take turns, so there is an even number. */
static int64_t count_slabs(struct samples samples, int64_t tokens_per_slab)
{
    return round_up(divide_up(samples.count, tokens_per_slab), 2);
}

static struct range slab_tokens(struct samples samples, int64_t index, int64_t slabs)
{
    return (struct range){index * samples.count / slabs, (index + 1) * samples.count / slabs};
}

static bool sum_on_host(struct moments_of_inputs *moments, enum isa isa, struct samples inputs, struct samples misses,
                        struct error *err)
{
    struct slab_of_tokens slab = {panel_kernels_for(isa)};
    if (!panels_reserve(&slab.inputs, &moments->memory[3], isa, SLAB_ROWS, inputs.columns, err) ||
        !panels_reserve(&slab.misses, &moments->memory[4], isa, SLAB_ROWS, misses.columns, err))
        return false;

    int per_row = slab.kernels->tokens_per_row;
    for (int64_t i = 0, slabs = count_slabs(inputs, (int64_t)SLAB_ROWS * per_row); i < slabs; i++) {
        struct range tokens = slab_tokens(inputs, i, slabs);
        slab.rows = divide_up(tokens.end - tokens.first, per_row);
#pragma omp parallel
        {
#pragma omp for
            for (int64_t row = 0; row < slab.rows; row++) {
                pack_row(slab.kernels, inputs, tokens, row, slab.inputs);
                if (misses.columns)
                    pack_row(slab.kernels, misses, tokens, row, slab.misses);
            }
            add_crossed(&slab, slab.inputs, true, moments->squares);
            add_crossed(&slab, slab.misses, false, moments->crossed[i % 2]);
        }
    }
    return true;
}

/* Over every `step`th slab from `first` on. */
static bool sum_on_device(struct backend *backend, struct samples left, struct samples right, int first, int step,
                          struct panels sums, struct error *err)
{
    const struct backend_ops *ops = backend->ops;
    struct buffer memory = {0};
    struct matrix result;
    if (!ops->reserve(backend, &memory, sums.rows, sums.count << sums.shift, &result, err))
        return false;
    ops->clear(backend, result);
    for (int64_t i = first, slabs = count_slabs(left, DEVICE_SLAB_TOKENS); i < slabs; i += step) {
        struct range tokens = slab_tokens(left, i, slabs);
        int64_t count = tokens.end - tokens.first;
        ops->add_crossed(backend, (struct samples){left.rows + tokens.first, count, left.columns},
                         (struct samples){right.rows + tokens.first, count, right.columns}, result);
    }
    bool ok = true;
    for (int64_t panel = 0; ok && panel < sums.count; panel++)
        ok = ops->download(backend, matrix_columns(result, panel << sums.shift, panel_width(sums)),
                           panel_row(sums, panel, 0), err);
    ops->release(backend, &memory);
    return ok;
}

bool moments_gather(struct moments_of_inputs *moments, struct backend *backend, enum isa isa, struct samples inputs,
                    struct samples misses, struct error *err)
{
    struct buffer *memory = moments->memory;
    int64_t columns = inputs.columns, outputs = moments->outputs = misses.columns;
    bool on_device = backend && backend->on_device;
    bool ok = panels_reserve(&moments->squares, &memory[0], isa, columns, columns, err) &&
              panels_reserve(&moments->crossed[0], &memory[1], isa, columns, outputs, err) &&
              panels_reserve(&moments->crossed[1], &memory[2], isa, columns, outputs, err) &&
              (on_device ? sum_on_device(backend, inputs, inputs, 0, 1, moments->squares, err)
                         : sum_on_host(moments, isa, inputs, misses, err));
    for (int half = 0; ok && on_device && outputs && half < 2; half++)
        ok = sum_on_device(backend, inputs, misses, half, 2, moments->crossed[half], err);
    if (ok)
        summarize(moments, inputs);
    return ok;
}

void moments_free(struct moments_of_inputs *moments)
{
    for (size_t i = 0; i < COUNT_OF(moments->memory); i++)
        buffer_free(&moments->memory[i]);
    *moments = (struct moments_of_inputs){0};
}
