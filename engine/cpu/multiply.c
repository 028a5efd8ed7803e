/* Cuts a list of products into tasks. A task reads its own block of weight rows from the file, so no matrix is ever
 * held whole. */
#include "engine/cpu/cpu.h"

#include <omp.h>
#include <stdlib.h>

#define TASKS_PER_THREAD 8

/* Each task unpacks its weights anew, which costs about as much as thirty tokens. So it has the first number of them,
 * or down to the second if threads would be idle. */
#define USUAL_TASK_TOKENS 384
#define LEAST_TASK_TOKENS 48

/* Multiples of the height and the width of every target's tiles. */
#define TILE_HEIGHTS 12
#define LEAST_TASK_ROWS 64

struct task {
    struct block_product block; /* without its weights */
    const struct view *weights;
    int64_t first_row;
    const float *bias;
};

struct tasks {
    struct task *items;
    int64_t count;
    int64_t rows, tokens; /* the most that one has */
};

static int64_t rounded_stride(const struct cpu_backend *cpu, enum type type, int64_t columns)
{
    return round_up(cpu->products->rounded_bytes(type, columns), 64) | 64; /* an odd number of cache lines */
}

/* Points `block` at the operand in the form that its type needs, making that form if it is new. */
static bool choose_input(struct cpu_backend *cpu, struct operand *operand, struct block_product *block,
                         struct error *err)
{
    struct matrix values = operand->values;
    enum type type = block->type;
    block->rounded = operand->arithmetic == ARITHMETIC_RUNTIME && type_traits[type].rounding != ROUND_NONE;
    block->input = (const char *)values.data;
    block->input_stride = type_bytes(TYPE_F32, values.stride);
    if (!block->rounded)
        return true;

    int index = 0;
    while (index < operand->form_count && cpu->products->form(operand->forms[index].type) != cpu->products->form(type))
        index++;
    assert(index < MAX_OPERAND_FORMS);
    struct operand_form *form = &operand->forms[index];
    int64_t stride = block->input_stride = rounded_stride(cpu, type, values.columns);
    if (index == operand->form_count) {
        if (!buffer_reserve(&form->rounded, values.rows * stride, err))
            return false;
        form->type = type;
        operand->form_count++;
#pragma omp parallel for
        for (int64_t row = 0; row < values.rows; row++)
            cpu->products->round(type, matrix_row(values, row), values.columns,
                                 (char *)form->rounded.data + row * stride);
    }
    block->input = form->rounded.data;
    return true;
}

/* Narrower tasks cost little, so rows are cut before tokens are. */
static void size_tasks(struct tasks *tasks, const struct product *products, int count, int threads)
{
    int64_t blocks = 0, outputs = 0, wanted = threads > 1 ? (int64_t)TASKS_PER_THREAD * threads : 1;
    for (int i = 0; i < count; i++) {
        blocks += divide_up(products[i].out.columns, BLOCK_ROWS);
        outputs += products[i].out.rows * round_up(products[i].out.columns, LEAST_TASK_ROWS);
    }
    bool scarce = blocks < wanted && outputs < wanted * BLOCK_ROWS * USUAL_TASK_TOKENS;
    tasks->rows = scarce ? LEAST_TASK_ROWS : BLOCK_ROWS;
    int64_t busy = outputs / tasks->rows / (2 * threads), even = outputs / tasks->rows / wanted;
    tasks->tokens = blocks >= wanted ? INT32_MAX : MAX(even, MIN(MAX(busy, LEAST_TASK_TOKENS), USUAL_TASK_TOKENS));
}

static void add_tasks(struct tasks *tasks, const struct product *product, struct block_product block, const float *bias)
{
    struct matrix out = product->out;
    int64_t height = round_up(divide_up(out.rows, MAX(divide_up(out.rows, tasks->tokens), 1)), TILE_HEIGHTS);
    const char *input = block.input;
    for (int64_t token = 0; token < out.rows; token += height)
        for (int64_t row = 0; row < out.columns; row += tasks->rows) {
            block.out = matrix_columns(matrix_rows(out, token, MIN(height, out.rows - token)), row,
                                       MIN(tasks->rows, out.columns - row));
            block.inputs = product->inputs ? product->inputs + token : NULL;
            block.input = product->inputs ? input : input + (product->first_input + token) * block.input_stride;
            int64_t first_row = product->first_row + row;
            APPEND(tasks->items, tasks->count,
                   (struct task){block, product->weights, first_row, bias ? bias + product->first_bias + row : NULL});
        }
}

static bool plan_tasks(struct cpu_backend *cpu, struct operand *input, const struct product *products, int count,
                       struct tasks *tasks, struct error *err)
{
    size_tasks(tasks, products, count, cpu->threads);
    const float *bias = NULL;
    for (int i = 0, slot = 0; i < count; i++) {
        assert(products[i].weights->columns == input->values.columns);
        struct block_product block = {.type = products[i].weights->type, .columns = input->values.columns};
        bool same_bias = i > 0 && products[i].bias == products[i - 1].bias;
        if (!choose_input(cpu, input, &block, err) ||
            (!same_bias && !cpu_load_vector(cpu, products[i].bias, slot, &bias, err)))
            return false;
        slot += !same_bias && bias;
        add_tasks(tasks, &products[i], block, bias);
    }
    return true;
}

static bool run_task(const struct cpu_backend *cpu, struct worker *worker, struct task task, struct error *err)
{
    struct matrix out = task.block.out;
    if (!buffer_reserve(&worker->stored, out.columns * view_row_bytes(task.weights), err) ||
        !buffer_reserve(&worker->scratch, cpu->products->scratch_bytes, err) ||
        !view_read(task.weights, task.first_row, out.columns, worker->stored.data, err))
        return false;
    task.block.weights = worker->stored.data;
    cpu->products->multiply(&task.block, worker->scratch.data);
    for (int64_t token = 0; task.weights->factor != 0 && token < out.rows; token++)
        for (int64_t i = 0; i < out.columns; i++)
            matrix_row(out, token)[i] *= task.weights->factor;
    for (int64_t token = 0; task.bias && token < out.rows; token++)
        cpu->rows->add(task.bias, 1, out.columns, matrix_row(out, token));
    return true;
}

bool cpu_multiply(struct backend *backend, struct operand *input, const struct product *products, int count,
                  struct error *err)
{
    struct cpu_backend *cpu = cpu_of(backend);
    struct tasks tasks = {0};
    struct first_error failure = FIRST_ERROR(err);
    bool planned = plan_tasks(cpu, input, products, count, &tasks, err);
    int64_t task_count = planned ? tasks.count : 0;

#pragma omp parallel for schedule(dynamic) num_threads(cpu->threads)
    for (int64_t i = 0; i < task_count; i++) {
        struct error cause;
        if (!first_error_before(&failure, i) &&
            !run_task(cpu, &cpu->workers[omp_get_thread_num()], tasks.items[i], &cause))
            first_error_report(&failure, i, &cause);
    }
    free(tasks.items);
    return planned && first_error_none(&failure);
}
