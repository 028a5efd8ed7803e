/* Output files that appear under their final names only when complete and synced. */
#ifndef INGOT_COMMON_OUTPUT_H
#define INGOT_COMMON_OUTPUT_H

#include "common/file.h"

struct output_file {
    char *path, *partial_path;
    int64_t size;
    int fd; /* -1 unless the partial file is ours */
    _Atomic int64_t written;
};

/* One file, or a set that is only of use whole. Readers are given the first, so it is published last. */
struct output {
    struct output_file *files;
    int count;
    bool replace; /* existing files may be replaced */
};

void output_add(struct output *output, const char *path, int64_t size);

int64_t output_size(const struct output *output);

/* Unless it is there. `made` says which. */
bool output_make_folder(const char *path, bool *made, struct error *err);

/* Refuses names that are taken or lead to an input. */
bool output_check(const struct output *output, const struct file_set *inputs, struct error *err);

/* Does that, then creates every `NAME.partial` and reserves its space. */
bool output_create(struct output *output, const struct file_set *inputs, struct error *err);

/* Safe from any thread. Writing to disk starts as it goes, which bounds the dirty pages. */
bool output_write(struct output_file *file, int64_t offset, const void *bytes, int64_t size, struct error *err);
bool output_write_slab(struct output_file *file, struct slab slab, const void *bytes, struct error *err);

bool output_commit(struct output *output, struct error *err);

/* Removes whatever was not committed. */
void output_close(struct output *output);

#endif
