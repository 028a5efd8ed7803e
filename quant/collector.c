#include "quant/collector.h"

#include <errno.h>
#include <fcntl.h>
#include <float.h>
#include <stdlib.h>
#include <unistd.h>

#define DOUBLE_BYTES ((int64_t)sizeof(double))

/* Matrices that read the same rows as another, and share its sums. That also covers an indexer, which does not run
 * in a short context. */
static const enum role reads_like[ROLE_COUNT] = {
    [T_K] = T_Q,
    [T_V] = T_Q,
    [T_Q_A] = T_KV_A,
    [T_INDEX_K] = T_KV_A,
    [T_INDEX_WEIGHTS] = T_KV_A,
    [T_INDEX_Q] = T_Q_B,
    [T_DELTA_GATE] = T_DELTA_QKV,
    [T_DELTA_RATES] = T_DELTA_QKV,
    [T_DELTA_BETA] = T_DELTA_QKV,
    [T_DELTA_ALPHA] = T_DELTA_QKV,
    [T_GATE] = T_UP,
    [T_EXP_GATE] = T_EXP_UP,
    [T_SHARED_GATE] = T_ROUTER,
    [T_SHARED_UP] = T_ROUTER,
    [T_SHARED_WEIGHT] = T_ROUTER,
};

static bool has_entry(const struct model *model, const struct tensor *tensor, bool with_head)
{
    if (tensor->layer == NO_LAYER)
        return with_head && tensor == model_head(model);
    bool gates = !tensor->is_bias && (tensor->role == T_ROUTER || tensor->role == T_SHARED_WEIGHT);
    return tensor->layer < model->hp.layers && (gates || tensor_is_matrix(tensor));
}

static const struct tensor *owner_of_sums(const struct model *model, const struct tensor *tensor)
{
    enum role like = reads_like[tensor->role];
    const struct tensor *other = like == T_UNKNOWN ? NULL : model_weight(model, like, tensor->layer);
    return other ? other : tensor;
}

/* The counts follow the sums. */
static struct imatrix_term term_of(const struct collector *collector, const struct tensor *owner)
{
    int64_t size = owner->shape.dims[0] * owner->shape.dims[2];
    int64_t groups = tensor_is_experts(owner) ? owner->shape.dims[2] : 1;
    int64_t at = collector->offsets[owner - collector->model->tensors];
    return (struct imatrix_term){&collector->scratch, size, groups, at, at + size * DOUBLE_BYTES, .doubles = true};
}

static bool is_observed(const struct collector *collector, const struct product *product)
{
    return product->tensor && product->first_row == 0 &&
           collector->offsets[product->tensor - collector->model->tensors] >= 0;
}

static int64_t sums_offset(const struct collector *collector, const struct product *product)
{
    return term_of(collector, product->tensor).sums_at + product->view * product->tensor->shape.dims[0] * DOUBLE_BYTES;
}

/* All heads of a matrix see the same tokens, and have one count. */
static bool add_count(struct collector *collector, const struct product *product, struct error *err)
{
    struct imatrix_term term = term_of(collector, product->tensor);
    int64_t at = term.counts_at + product->view * DOUBLE_BYTES;
    double count;
    return product->view >= term.groups ||
           (file_read(&collector->scratch, at, sizeof count, &count, err) &&
            file_write(&collector->scratch, at, sizeof count, &(double){count + (double)product->out.rows}, err));
}

static bool store(struct collector *collector, const struct product *product, const double *sums, struct error *err)
{
    int64_t columns = product->tensor->shape.dims[0];
    for (int64_t i = 0; i < columns; i++)
        if (!(sums[i] <= FLT_MAX))
            return fail(err, "%s: %s: input channel %" PRId64 " is NaN or too large; the model is broken before it",
                        collector->model->path, product->tensor->name, i);
    return file_write(&collector->scratch, sums_offset(collector, product), columns * DOUBLE_BYTES, sums, err) &&
           add_count(collector, product, err);
}

static bool gather(struct collector *collector, struct backend *backend, struct matrix input,
                   const struct product *products, int count, struct error *err)
{
    int64_t bytes = input.columns * DOUBLE_BYTES;
    bool ok = buffer_reserve(&collector->sums, count * bytes, err);
    double *sums = collector->sums.data;
    for (int i = 0; ok && i < count; i++)
        ok = file_read(&collector->scratch, sums_offset(collector, &products[i]), bytes, sums + i * input.columns, err);
    ok = ok && backend->ops->add_squares(backend, input, products, count, sums, err);
    for (int i = 0; ok && i < count; i++)
        ok = store(collector, &products[i], sums + i * input.columns, err);
    return ok;
}

static bool observe(struct observer *observer, struct pass *pass, struct operand *input, struct product *products,
                    int count, struct error *err)
{
    struct collector *collector = (struct collector *)observer;
    struct backend *backend = pass->engine->backend;
    struct product *observed = NULL;
    int observed_count = 0;
    for (int i = 0; i < count; i++)
        if (is_observed(collector, &products[i]))
            APPEND(observed, observed_count, products[i]);
    bool ok = !observed_count || gather(collector, backend, input->values, observed, observed_count, err);
    free(observed);
    return ok && backend->ops->multiply(backend, input, products, count, err);
}

/* Returns the size of the scratch file. */
static int64_t place_sums(struct collector *collector, bool with_head)
{
    const struct model *model = collector->model;
    int64_t size = 0;
    collector->offsets = alloc_zeroed((size_t)model->tensor_count, sizeof *collector->offsets);
    for (int i = 0; i < model->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        bool owns = has_entry(model, tensor, with_head) && owner_of_sums(model, tensor) == tensor;
        collector->offsets[i] = owns ? size : -1;
        struct imatrix_term term = term_of(collector, tensor);
        size += owns ? (term.size + term.groups) * DOUBLE_BYTES : 0;
    }
    return size;
}

static bool create_scratch(struct collector *collector, const char *beside, int64_t size, struct error *err)
{
    char *path = alloc_printf("%s.XXXXXX", beside);
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0) {
        error_set(err, false, "%s: cannot create a scratch file beside it: %s", beside, strerror(errno));
        free(path);
        return false;
    }
    unlink(path);
    collector->scratch = (struct file){path, fd, size};
    return ftruncate(fd, size) == 0 ||
           fail(err, "%s: cannot reserve %.1f MB of scratch space: %s", beside, 1e-6 * size, strerror(errno));
}

bool collector_open(struct collector *collector, const struct model *model, struct collector_options options,
                    struct imatrix_sum *sum, struct error *err)
{
    *collector = (struct collector){{observe}, model};
    bool ok = create_scratch(collector, options.beside, place_sums(collector, options.with_head), err);
    for (int i = 0; ok && i < model->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        if (has_entry(model, tensor, options.with_head))
            ok = imatrix_sum_add(sum, model->path, tensor->name, term_of(collector, owner_of_sums(model, tensor)), err);
    }
    imatrix_sum_sort(sum);
    return ok;
}

void collector_close(struct collector *collector)
{
    file_close(&collector->scratch);
    buffer_free(&collector->sums);
    free(collector->offsets);
    *collector = (struct collector){0};
}
