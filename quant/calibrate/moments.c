#include "quant/calibrate/moments.h"

#define SLAB_ROWS 512 /* of a packed matrix */
#define TASK_ROWS 516 /* of a result; a multiple of the kernel's height */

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

bool moments_gather(struct moments_of_inputs *moments, enum isa isa, struct samples inputs, struct samples misses,
                    struct error *err)
{
    struct slab_of_tokens slab = {panel_kernels_for(isa)};
    struct buffer *memory = moments->memory;
    int64_t columns = inputs.columns, outputs = moments->outputs = misses.columns;
    if (!panels_reserve(&moments->squares, &memory[0], isa, columns, columns, err) ||
        !panels_reserve(&moments->crossed[0], &memory[1], isa, columns, outputs, err) ||
        !panels_reserve(&moments->crossed[1], &memory[2], isa, columns, outputs, err) ||
        !panels_reserve(&slab.inputs, &memory[3], isa, SLAB_ROWS, columns, err) ||
        !panels_reserve(&slab.misses, &memory[4], isa, SLAB_ROWS, outputs, err))
        return false;

    int per_row = slab.kernels->tokens_per_row;
    int64_t slabs = round_up(divide_up(inputs.count, (int64_t)SLAB_ROWS * per_row), 2);
    for (int64_t i = 0; i < slabs; i++) {
        struct range tokens = {i * inputs.count / slabs, (i + 1) * inputs.count / slabs};
        slab.rows = divide_up(tokens.end - tokens.first, per_row);
#pragma omp parallel
        {
#pragma omp for
            for (int64_t row = 0; row < slab.rows; row++) {
                pack_row(slab.kernels, inputs, tokens, row, slab.inputs);
                if (outputs)
                    pack_row(slab.kernels, misses, tokens, row, slab.misses);
            }
            add_crossed(&slab, slab.inputs, true, moments->squares);
            add_crossed(&slab, slab.misses, false, moments->crossed[i % 2]);
        }
    }
    summarize(moments, inputs);
    return true;
}

void moments_free(struct moments_of_inputs *moments)
{
    for (size_t i = 0; i < COUNT_OF(moments->memory); i++)
        buffer_free(&moments->memory[i]);
    *moments = (struct moments_of_inputs){0};
}
