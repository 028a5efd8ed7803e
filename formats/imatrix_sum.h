/* A sum of importance matrices. Its terms stay in their files, and are added an entry at a time as they are read. */
#ifndef INGOT_FORMATS_IMATRIX_SUM_H
#define INGOT_FORMATS_IMATRIX_SUM_H

#include "common/memory.h"
#include "formats/imatrix.h"

/* What one source holds for one weight: `size` sums of squares, and a token count for each of `groups` equal runs of
 * them. Only experts have more than one group. */
struct imatrix_term {
    const struct file *file;
    int64_t size, groups;
    int64_t sums_at, counts_at;
    bool doubles;  /* both arrays are F64, not F32 */
    int32_t calls; /* not 0 in the legacy format, which has no counts */
};

struct imatrix_total {
    char *name;
    int layer;          /* -1 outside the layers */
    const char *origin; /* the first source that had it */
    int64_t size, groups;
    struct imatrix_term *terms;
    int term_count;
};

struct imatrix_sum {
    struct imatrix_total *totals; /* by layer and then name */
    int count;
    struct map by_name;
    struct name_list datasets;
    int64_t chunks;
    int chunk_size; /* also the tokens that a legacy file's call stands for; it must be set before reading */
};

/* `origin` names the source in errors, and must outlive the sum. Terms of another size than earlier ones are refused.
 * End each source with imatrix_sum_sort. */
bool imatrix_sum_add(struct imatrix_sum *sum, const char *origin, const char *name, struct imatrix_term term,
                     struct error *err);
void imatrix_sum_sort(struct imatrix_sum *sum);

/* Adds a file of either format, which it opens in `files`. A chunk size of 0 is replaced by the file's. */
bool imatrix_sum_add_file(struct imatrix_sum *sum, const char *path, struct file_set *files, struct error *err);

/* NULL if there is none. */
const struct imatrix_total *imatrix_sum_find(const struct imatrix_sum *sum, const char *name);

/* One total's numbers. Start from zeroes, and reuse it from one read to the next. */
struct imatrix_values {
    double *sums, *counts;
    struct buffer memory;
};

bool imatrix_sum_read(const struct imatrix_sum *sum, const struct imatrix_total *total, struct imatrix_values *values,
                      struct error *err);

void imatrix_sum_free(struct imatrix_sum *sum);

#endif
