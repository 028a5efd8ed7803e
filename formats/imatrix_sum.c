#include "formats/imatrix_sum.h"

#include <stdlib.h>

#define OTHER_MODEL "; they were made for different models"

static int layer_in_name(const char *name)
{
    if (!span_starts(span_of(name), "blk."))
        return -1;
    long layer = strtol(name + strlen("blk."), NULL, 10);
    return layer >= 0 && layer < INT32_MAX ? (int)layer : -1;
}

bool imatrix_sum_add(struct imatrix_sum *sum, const char *origin, const char *name, struct imatrix_term term,
                     struct error *err)
{
    int index = map_find(&sum->by_name, span_of(name));
    if (index < 0) {
        index = sum->count;
        APPEND(sum->totals, sum->count,
               (struct imatrix_total){alloc_printf("%s", name), layer_in_name(name), origin, term.size, term.groups});
        map_add(&sum->by_name, span_of(sum->totals[index].name), index);
    }
    struct imatrix_total *total = &sum->totals[index];
    if (term.size != total->size)
        return fail(err, "%s: %s: has %" PRId64 " values, but %" PRId64 " in %s" OTHER_MODEL, origin, name, term.size,
                    total->size, total->origin);
    if (term.groups > 1 && total->groups > 1 && term.groups != total->groups)
        return fail(err, "%s: %s: has %" PRId64 " experts, but %" PRId64 " in %s" OTHER_MODEL, origin, name,
                    term.groups, total->groups, total->origin);
    total->groups = MAX(total->groups, term.groups);
    APPEND(total->terms, total->term_count, term);
    return true;
}

static int by_layer_and_name(const void *a, const void *b)
{
    const struct imatrix_total *x = a, *y = b;
    return x->layer != y->layer ? x->layer - y->layer : strcmp(x->name, y->name);
}

void imatrix_sum_sort(struct imatrix_sum *sum)
{
    if (sum->count)
        qsort(sum->totals, (size_t)sum->count, sizeof *sum->totals, by_layer_and_name);
    map_free(&sum->by_name);
    for (int i = 0; i < sum->count; i++)
        map_add(&sum->by_name, span_of(sum->totals[i].name), i);
}

const struct imatrix_total *imatrix_sum_find(const struct imatrix_sum *sum, const char *name)
{
    int index = map_find(&sum->by_name, span_of(name));
    return index < 0 ? NULL : &sum->totals[index];
}

static bool describe_term(const struct imatrix *imatrix, const char *name, const struct stored_tensor *sums,
                          struct imatrix_term *term, struct error *err)
{
    *term = (struct imatrix_term){imatrix->file, shape_size(&sums->shape), 1, sums->offset};
    if (imatrix->legacy) {
        bool ok = imatrix_read_calls(sums, &term->calls, err);
        term->calls = MAX(term->calls, 1);
        return ok;
    }
    char *counts_name = alloc_printf("%s" IMATRIX_COUNTS, name);
    const struct stored_tensor *counts = store_find(&imatrix->store, counts_name);
    free(counts_name);
    if (!counts || term->size % shape_size(&counts->shape))
        return fail(err, "%s: %s: its counts are missing or of the wrong length", imatrix->file->path, name);
    term->groups = shape_size(&counts->shape);
    term->counts_at = counts->offset;
    return true;
}

/* Sources may differ in single entries, such as the head's, but not in their depth. */
static bool add_entries(struct imatrix_sum *sum, const struct imatrix *imatrix, struct error *err)
{
    const char *path = imatrix->file->path, *ending = imatrix->legacy ? "" : IMATRIX_SUMS;
    struct imatrix_total deepest = sum->count ? sum->totals[sum->count - 1] : (struct imatrix_total){0};
    int last_layer = -1, entries = 0;
    bool ok = true;
    for (int i = 0; ok && i < imatrix->store.count; i++) {
        const struct stored_tensor *sums = &imatrix->store.tensors[i];
        if (!span_ends(span_of(sums->name), ending))
            continue;
        char *name = alloc_printf("%.*s", (int)(strlen(sums->name) - strlen(ending)), sums->name);
        struct imatrix_term term;
        ok = describe_term(imatrix, name, sums, &term, err) && imatrix_sum_add(sum, path, name, term, err);
        last_layer = MAX(last_layer, layer_in_name(name));
        entries++;
        free(name);
    }
    imatrix_sum_sort(sum);
    if (ok && entries && deepest.origin && last_layer != deepest.layer)
        return fail(err, "%s: has %d layers, but %s has %d" OTHER_MODEL, path, last_layer + 1, deepest.origin,
                    deepest.layer + 1);
    return ok && (entries || fail(err, "%s: has no entries", path));
}

static bool add_description(struct imatrix_sum *sum, const struct imatrix *imatrix, struct error *err)
{
    const struct meta_entry *datasets = meta_find(&imatrix->meta, IMATRIX_DATASETS);
    size_t at = 0;
    for (int64_t i = 0; i < (datasets ? datasets->count : imatrix->dataset != NULL); i++) {
        struct span name = datasets ? meta_next_string(datasets, &at) : span_of(imatrix->dataset);
        APPEND(sum->datasets.names, sum->datasets.count, alloc_printf("%.*s", (int)name.size, name.data));
    }
    int chunk_size = 0;
    if (!meta_read(&imatrix->meta, IMATRIX_CHUNK_SIZE, META_U32, &chunk_size, err))
        return fail_in(err, "%s", imatrix->file->path);
    sum->chunks += MAX(imatrix->chunks, 0);
    if (!sum->chunk_size)
        sum->chunk_size = MAX(chunk_size, 0);
    return true;
}

bool imatrix_sum_add_file(struct imatrix_sum *sum, const char *path, struct file_set *files, struct error *err)
{
    struct imatrix imatrix = {0};
    bool ok = imatrix_open(&imatrix, path, files, err) && add_entries(sum, &imatrix, err) &&
              add_description(sum, &imatrix, err);
    imatrix_close(&imatrix);
    return ok;
}

/* Floats are read into the start of `numbers`, and widened from the back. */
static bool read_numbers(const struct imatrix_term *term, int64_t at, int64_t count, double *numbers, struct error *err)
{
    if (!file_read(term->file, at, count * (term->doubles ? 8 : 4), numbers, err))
        return false;
    for (int64_t i = count - 1; !term->doubles && i >= 0; i--) {
        float narrow;
        memcpy(&narrow, (const char *)numbers + 4 * i, sizeof narrow);
        numbers[i] = narrow;
    }
    return true;
}

static bool is_constant(const double *values, int64_t count)
{
    for (int64_t i = 1; i < count; i++)
        if (values[i] != values[0])
            return false;
    return true;
}

/* `sums` is room for the term's numbers. */
static bool add_term(const struct imatrix_sum *sum, const struct imatrix_total *total, const struct imatrix_term *term,
                     double *sums, struct imatrix_values *values, struct error *err)
{
    double *counts = sums + total->size, scale = term->calls ? sum->chunk_size : 1;
    int64_t columns = total->size / total->groups;
    counts[0] = term->calls;
    if (!read_numbers(term, term->sums_at, term->size, sums, err) ||
        (!term->calls && !read_numbers(term, term->counts_at, term->groups, counts, err)))
        return false;
    for (int64_t group = 0; group < total->groups; group++) {
        /* The legacy format stores a constant for an expert that was never used. */
        if (term->groups < total->groups && is_constant(sums + group * columns, columns))
            continue;
        values->counts[group] += scale * counts[MIN(group, term->groups - 1)];
        for (int64_t i = group * columns; i < (group + 1) * columns; i++)
            values->sums[i] += scale * sums[i];
    }
    return true;
}

bool imatrix_sum_read(const struct imatrix_sum *sum, const struct imatrix_total *total, struct imatrix_values *values,
                      struct error *err)
{
    int64_t numbers = total->size + total->groups, bytes = numbers * (int64_t)sizeof(double);
    if (!buffer_reserve(&values->memory, 2 * bytes, err))
        return false;
    values->sums = memset(values->memory.data, 0, (size_t)bytes);
    values->counts = values->sums + total->size;
    bool ok = true;
    for (int i = 0; ok && i < total->term_count; i++)
        ok = add_term(sum, total, &total->terms[i], values->sums + numbers, values, err);
    return ok;
}

void imatrix_sum_free(struct imatrix_sum *sum)
{
    for (int i = 0; i < sum->count; i++) {
        free(sum->totals[i].name);
        free(sum->totals[i].terms);
    }
    free(sum->totals);
    map_free(&sum->by_name);
    name_list_free(&sum->datasets);
    *sum = (struct imatrix_sum){0};
}
