/* Files and paths. Errors name the path. */
#ifndef INGOT_COMMON_FILE_H
#define INGOT_COMMON_FILE_H

#include "common/error.h"
#include "common/text.h"

/* In nanoseconds. A copy can keep the first, and nothing can keep the second. */
struct file_times {
    int64_t modified, changed;
};

struct file {
    char *path; /* NULL while closed */
    int fd;
    int64_t size;
    struct file_times times; /* when it was opened */
};

/* Opens a regular file for reading from any thread. A Git LFS pointer is refused. */
bool file_open(struct file *file, const char *path, struct error *err);
bool file_read(const struct file *file, int64_t offset, int64_t size, void *into, struct error *err);
void file_close(struct file *file);

/* Opens a file to read and write, or creates it, and locks it. `name` is what an error says is being written. */
bool file_claim(struct file *file, const char *path, const char *name, struct error *err);
bool file_write(const struct file *file, int64_t offset, int64_t size, const void *bytes, struct error *err);
bool file_sync(const struct file *file, struct error *err);

/* Gives `take` a range of the file, piece by piece. */
bool file_scan(const struct file *file, int64_t offset, int64_t size,
               void (*take)(void *context, const void *bytes, size_t size), void *context, struct error *err);

/* The XXH64 of a range. */
bool file_digest(const struct file *file, int64_t offset, int64_t size, uint64_t *digest, struct error *err);

/* Some columns of an array in a file: `lines` runs of `run` bytes, `stride` apart. In memory they lie end to end. */
struct slab {
    int64_t offset, run, stride, lines;
};

static inline struct slab slab_of(int64_t offset, int64_t bytes)
{
    return (struct slab){offset, bytes, bytes, 1};
}

static inline int64_t slab_bytes(struct slab slab)
{
    return slab.run * slab.lines;
}

bool file_read_slab(const struct file *file, struct slab slab, void *into, struct error *err);

/* Appends a whole file or pipe of at most `limit` bytes to `contents`. A gzip stream is decompressed. */
bool file_load(const char *path, int64_t limit, struct text *contents, struct error *err);

/* The files that one model is read from. Their addresses stay fixed as the set grows. */
struct file_set {
    struct file **files;
    int count;
};

/* Returns NULL on failure. */
const struct file *file_set_open(struct file_set *set, const char *path, struct error *err);
void file_set_close(struct file_set *set);

/* Fails if any has been written to since it was opened. */
bool file_set_check_unchanged(const struct file_set *set, struct error *err);

struct name_list {
    char **names;
    int count;
};

/* The names in a folder that have this ending and no leading dot, sorted. Empty if the folder cannot be read. */
struct name_list folder_list(const char *folder, const char *ending);
void name_list_free(struct name_list *list);

/* True for a dangling link too, so that one is reported and not passed over. */
bool path_exists(const char *path);
bool path_is_folder(const char *path);

/* Zeroes if it is not there. */
struct file_times path_times(const char *path);

/* What follows the last slash. */
const char *path_name(const char *path);

/* Whether both paths lead to the same existing file. */
bool path_same_file(const char *a, const char *b);

/* The caller frees these. */
char *path_join(const char *folder, const char *name);
char *path_parent(const char *path);

#endif
