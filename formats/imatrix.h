/* Importance matrices: for each weight matrix, the mean square of every input channel. Both of llama-imatrix's file
 * formats are read. Values stay on disk until they are asked for. */
#ifndef INGOT_FORMATS_IMATRIX_H
#define INGOT_FORMATS_IMATRIX_H

#include "formats/meta.h"
#include "formats/store.h"

/* The GGUF form's keys, and the endings of an entry's two tensors. */
#define IMATRIX_DATASETS "imatrix.datasets"
#define IMATRIX_CHUNK_COUNT "imatrix.chunk_count"
#define IMATRIX_CHUNK_SIZE "imatrix.chunk_size"
#define IMATRIX_SUMS ".in_sum2"
#define IMATRIX_COUNTS ".counts"

#define IMATRIX_MAX_LEGACY_NAME 4096

struct imatrix {
    const struct file *file;
    struct store store;
    struct meta meta; /* empty in the legacy format */
    bool legacy;      /* the .dat format, which has no counts */
    char *dataset;
    int chunks, entry_count;
};

struct imatrix_entry {
    const struct stored_tensor *sums; /* NULL if the weight has no entry */
    const struct stored_tensor *counts;
};

/* Opens the file in `files`, and refuses it if any sum of squares or count is negative or not finite. Other tensors,
 * such as the signed sums and statistics that some builds of llama-imatrix add, are passed over. */
bool imatrix_open(struct imatrix *imatrix, const char *path, struct file_set *files, struct error *err);

/* Looks up a weight by its GGUF name. An entry that does not fit `shape` is an error. */
bool imatrix_find(const struct imatrix *imatrix, const char *name, const struct shape *shape,
                  struct imatrix_entry *entry, struct error *err);

/* Reads the `columns` sums of squares of one expert (0 in a plain matrix). `*reached` is false,
 * and `values` is of no use, if calibration sent it no token. */
bool imatrix_read(const struct imatrix_entry *entry, int expert, int64_t columns, float *values, bool *reached,
                  struct error *err);

/* In the legacy format, an entry's values are mean squares times this number. */
bool imatrix_read_calls(const struct stored_tensor *values, int32_t *calls, struct error *err);

void imatrix_close(struct imatrix *imatrix);

#endif
