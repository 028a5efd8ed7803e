#include "formats/imatrix_write.h"

#include "common/output.h"
#include "formats/gguf.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* A file is a head, a record for each entry and a tail. */
struct format {
    bool (*add_ends)(const struct imatrix_sum *sum, struct text *head, struct text *tail, struct error *err);
    int64_t (*record_bytes)(const struct imatrix_total *total);
    bool (*add_record)(struct text *record, const struct imatrix_total *total, struct imatrix_values *values,
                       int chunk_size);
};

/* Returns false if a number is too large for F32. */
static bool add_floats(struct text *text, const double *numbers, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        if (!(numbers[i] <= FLT_MAX))
            return false;
        text_add(text, &(float){(float)numbers[i]}, sizeof(float));
    }
    return true;
}

static void add_padding(struct text *text)
{
    static const char zeros[GGUF_ALIGNMENT];
    text_add(text, zeros, -text->size % GGUF_ALIGNMENT);
}

static int64_t padded_bytes(int64_t floats)
{
    return round_up(4 * floats, GGUF_ALIGNMENT);
}

static void add_gguf_tensor(struct text *head, const struct imatrix_total *total, const char *ending, int64_t size,
                            int64_t *offset)
{
    char *name = alloc_printf("%s%s", total->name, ending);
    struct shape shape = shape_of(total->groups > 1 ? 2 : 1, size / total->groups, total->groups, 1);
    gguf_add_tensor(head, name, &shape, TYPE_F32, *offset);
    *offset += padded_bytes(size);
    free(name);
}

static bool add_gguf_ends(const struct imatrix_sum *sum, struct text *head, struct text *, struct error *err)
{
    struct meta meta = {0};
    meta_set_string(&meta, "general.type", span_of("imatrix"));
    struct meta_entry *datasets = meta_put(&meta, IMATRIX_DATASETS, META_STRING, true);
    for (int i = 0; i < sum->datasets.count; i++)
        meta_add_string(datasets, span_of(sum->datasets.names[i]));
    meta_set_u32(&meta, IMATRIX_CHUNK_COUNT, MIN(sum->chunks, INT32_MAX));
    meta_set_u32(&meta, IMATRIX_CHUNK_SIZE, sum->chunk_size);
    gguf_add_counts(head, 2 * (int64_t)sum->count, meta.count);
    gguf_add_keys(head, &meta);
    meta_free(&meta);

    int64_t offset = 0;
    for (int i = 0; i < sum->count; i++) {
        const struct imatrix_total *total = &sum->totals[i];
        if (strlen(total->name) + strlen(IMATRIX_SUMS) > GGUF_MAX_NAME)
            return fail(err, "%s: %s: the name is too long for GGUF; use --output-format dat", total->origin,
                        total->name);
        add_gguf_tensor(head, total, IMATRIX_SUMS, total->size, &offset);
        add_gguf_tensor(head, total, IMATRIX_COUNTS, total->groups, &offset);
    }
    add_padding(head);
    return true;
}

static int64_t gguf_record_bytes(const struct imatrix_total *total)
{
    return padded_bytes(total->size) + padded_bytes(total->groups);
}

static bool add_gguf_record(struct text *record, const struct imatrix_total *total, struct imatrix_values *values, int)
{
    bool ok = add_floats(record, values->sums, total->size);
    add_padding(record);
    ok = ok && add_floats(record, values->counts, total->groups);
    add_padding(record);
    return ok;
}

static void add_i32(struct text *text, int64_t value)
{
    text_add(text, &(int32_t){(int32_t)MIN(value, INT32_MAX)}, sizeof(int32_t));
}

static void add_legacy_name(struct text *text, const char *name)
{
    size_t size = strnlen(name, IMATRIX_MAX_LEGACY_NAME);
    add_i32(text, (int64_t)size);
    text_add(text, name, size);
}

static bool add_legacy_ends(const struct imatrix_sum *sum, struct text *head, struct text *tail, struct error *)
{
    add_i32(head, sum->count);
    add_i32(tail, sum->chunks);
    add_legacy_name(tail, sum->datasets.count ? sum->datasets.names[sum->datasets.count - 1] : "");
    return true;
}

static int64_t legacy_record_bytes(const struct imatrix_total *total)
{
    return (int64_t)strlen(total->name) + 4 * (3 + total->size);
}

/* The values are mean squares times the number of chunks that the largest count would fill. */
static bool add_legacy_record(struct text *record, const struct imatrix_total *total, struct imatrix_values *values,
                              int chunk_size)
{
    double calls = 1;
    for (int64_t group = 0; group < total->groups; group++)
        calls = fmax(calls, ceil(values->counts[group] / chunk_size));
    for (int64_t i = 0, columns = total->size / total->groups; i < total->size; i++) {
        double count = values->counts[i / columns];
        values->sums[i] = calls * (count > 0 ? values->sums[i] / count : 1);
    }
    if (calls > INT32_MAX || total->size > INT32_MAX)
        return false;
    add_legacy_name(record, total->name);
    add_i32(record, (int64_t)calls);
    add_i32(record, total->size);
    return add_floats(record, values->sums, total->size);
}

static const struct format gguf_format = {add_gguf_ends, gguf_record_bytes, add_gguf_record};
static const struct format legacy_format = {add_legacy_ends, legacy_record_bytes, add_legacy_record};

static bool append(struct output_file *file, const struct text *text, struct error *err)
{
    return output_write(file, file->written, text->data, (int64_t)text->size, err);
}

static bool write_records(const struct imatrix_sum *sum, const struct format *format, struct output_file *file,
                          struct error *err)
{
    struct imatrix_values values = {0};
    struct text record = {0};
    bool ok = true;
    for (int i = 0; ok && i < sum->count; i++) {
        const struct imatrix_total *total = &sum->totals[i];
        record.size = 0;
        ok = imatrix_sum_read(sum, total, &values, err) &&
             (format->add_record(&record, total, &values, sum->chunk_size) ||
              fail(err, "%s: %s: its sums are too large for the file to hold", file->path, total->name)) &&
             append(file, &record, err);
    }
    text_free(&record);
    buffer_free(&values.memory);
    return ok;
}

static bool create(struct output *output, struct imatrix_target target, int64_t size, struct error *err)
{
    output->replace = target.replace;
    output_add(output, target.path, (struct text){0}, size);
    return output_create(output, target.inputs, err);
}

bool imatrix_check_target(struct imatrix_target target, struct error *err)
{
    struct output output = {0};
    bool ok = create(&output, target, 0, err);
    output_close(&output);
    return ok;
}

bool imatrix_write(const struct imatrix_sum *sum, struct imatrix_target target, struct error *err)
{
    const struct format *format = target.legacy ? &legacy_format : &gguf_format;
    struct output output = {0};
    struct text head = {0}, tail = {0};
    int64_t records = 0;
    for (int i = 0; i < sum->count; i++)
        records += format->record_bytes(&sum->totals[i]);

    bool ok = format->add_ends(sum, &head, &tail, err) &&
              create(&output, target, (int64_t)(head.size + tail.size) + records, err) &&
              append(output.files, &head, err) && write_records(sum, format, output.files, err) &&
              append(output.files, &tail, err) && output_commit(&output, err);
    output_close(&output);
    text_free(&head);
    text_free(&tail);
    return ok;
}
