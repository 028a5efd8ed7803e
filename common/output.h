/* Output files that appear under their final names only when complete and synced. */
#ifndef INGOT_COMMON_OUTPUT_H
#define INGOT_COMMON_OUTPUT_H

#include "common/journal.h"

struct output_file {
    char *path, *partial_path;
    int64_t size;
    struct text start; /* its first bytes, which are written when it is created */
    struct file open;  /* the partial file while it is ours, or the published one */
    _Atomic int64_t written;
    bool published;

    /* Set by an output job. */
    struct journal *journal; /* records every write */
    int number;
    bool foreign; /* another process writes it, so writes are dropped */
};

/* One file, or a set that is only of use whole. Readers are given the first, so it is published last. */
struct output {
    struct output_file *files;
    int count;
    bool replace; /* existing files may be replaced */
    bool keep;    /* partial files outlast the output */
    char *stem;   /* what the names of a job's journal and state start with */
};

/* Takes over `start`, which may be empty. */
void output_add(struct output *output, const char *path, struct text start, int64_t size);

int64_t output_size(const struct output *output);

/* Unless it is there. `made` says which. */
bool output_make_folder(const char *path, bool *made, struct error *err);

bool output_check_not_input(const char *path, const struct file_set *inputs, struct error *err);

/* Refuses names that are taken or lead to an input, and a disk without room for the files. */
bool output_check(const struct output *output, const struct file_set *inputs, struct error *err);

/* Does that, then creates every `NAME.partial`, reserves its space and writes its start. */
bool output_create(struct output *output, const struct file_set *inputs, struct error *err);

/* The last two steps, for a file that is open. With `fresh`, what it held is dropped. */
bool output_begin(struct output_file *file, bool fresh, struct error *err);

/* Safe from any thread. Writing to disk starts as it goes, which bounds the dirty pages. */
bool output_write(struct output_file *file, int64_t offset, const void *bytes, int64_t size, struct error *err);
bool output_write_slab(struct output_file *file, struct slab slab, const void *bytes, struct error *err);

bool output_sync(const struct output *output, struct error *err);
bool output_commit(struct output *output, struct error *err);

/* All of the above for one small file. Takes over `contents`. */
bool output_save(const char *path, struct text contents, bool replace, const struct file_set *inputs,
                 struct error *err);

/* Only the checks, for a file that will be made later. */
bool output_check_name(const char *path, bool replace, const struct file_set *inputs, struct error *err);

/* Removes whatever was not committed. */
void output_close(struct output *output);

#endif
