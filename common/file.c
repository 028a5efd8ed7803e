#include "common/file.h"

#include "common/digest.h"
#include "common/memory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

static bool check_not_pointer(const char *path, struct span start, struct error *err)
{
    return !span_starts(start, "version https://git-lfs") ||
           fail(err, "%s: is a Git LFS pointer, not the file itself; run `git lfs pull`", path);
}

static struct file_times times_of(const struct stat *status)
{
    return (struct file_times){status->st_mtim.tv_sec * 1000000000ULL + status->st_mtim.tv_nsec,
                               status->st_ctim.tv_sec * 1000000000ULL + status->st_ctim.tv_nsec};
}

bool file_open(struct file *file, const char *path, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return fail(err, "%s: %s", path, strerror(errno));
    *file = (struct file){.path = alloc_printf("%s", path), .fd = fd};

    struct stat status;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return fail(err, "%s: is not a regular file", path);
    file->size = status.st_size;
    file->times = times_of(&status);

    char start[32];
    int64_t size = MIN(file->size, (int64_t)sizeof start);
    return file_read(file, 0, size, start, err) && check_not_pointer(path, (struct span){start, (size_t)size}, err);
}

bool file_read(const struct file *file, int64_t offset, int64_t size, void *into, struct error *err)
{
    for (int64_t done = 0; done < size;) {
        ssize_t count = pread(file->fd, (char *)into + done, (size_t)(size - done), offset + done);
        if (count < 0)
            return fail_device(err, "%s: cannot read at byte %" PRId64 ": %s", file->path, offset + done,
                               strerror(errno));
        if (count == 0)
            return fail(err, "%s: is cut short at byte %" PRId64, file->path, offset + done);
        done += count;
    }
    return true;
}

bool file_read_slab(const struct file *file, struct slab slab, void *into, struct error *err)
{
    enum { CHEAP_GAP = 2048 }; /* bytes that cost less to read than another system call */
    char window[1 << 17], *to = into;
    if (slab.lines == 1 || slab.run == slab.stride)
        return file_read(file, slab.offset, slab_bytes(slab), into, err);
    int64_t together = slab.stride - slab.run <= CHEAP_GAP ? MAX((int64_t)sizeof window / slab.stride, 1) : 1;
    for (int64_t line = 0; line < slab.lines; line += together) {
        int64_t lines = MIN(together, slab.lines - line);
        if (!file_read(file, slab.offset + line * slab.stride, (lines - 1) * slab.stride + slab.run,
                       lines > 1 ? window : to + line * slab.run, err))
            return false;
        for (int64_t i = 0; lines > 1 && i < lines; i++)
            memcpy(to + (line + i) * slab.run, window + i * slab.stride, (size_t)slab.run);
    }
    return true;
}

/* A file that nobody holds locked was left by a run that ended, and is taken over. */
bool file_claim(struct file *file, const char *path, const char *name, struct error *err)
{
    int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    if (fd < 0)
        return fail(err, "%s: cannot create: %s", path, strerror(errno));

    struct stat opened, named;
    bool busy = (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) || fstat(fd, &opened) != 0 ||
                stat(path, &named) != 0 || opened.st_ino != named.st_ino;
    if (busy) {
        close(fd);
        return fail(err, "%s: another process is writing this output", name);
    }
    *file = (struct file){alloc_printf("%s", path), fd, opened.st_size};
    return true;
}

bool file_write(const struct file *file, int64_t offset, int64_t size, const void *bytes, struct error *err)
{
    for (int64_t done = 0; done < size;) {
        ssize_t count = pwrite(file->fd, (const char *)bytes + done, (size_t)(size - done), offset + done);
        if (count < 0)
            return fail_device(err, "%s: cannot write: %s", file->path, strerror(errno));
        done += count;
    }
    return true;
}

/* A failure is not transient: the page cache may still show bytes that the disk has lost. */
bool file_sync(const struct file *file, struct error *err)
{
    return fsync(file->fd) == 0 || fail(err, "%s: cannot write: %s", file->path, strerror(errno));
}

bool file_scan(const struct file *file, int64_t offset, int64_t size,
               void (*take)(void *context, const void *bytes, size_t size), void *context, struct error *err)
{
    char piece[1 << 17];
    for (int64_t done = 0, count; done < size; done += count) {
        count = MIN(size - done, (int64_t)sizeof piece);
        if (!file_read(file, offset + done, count, piece, err))
            return false;
        take(context, piece, (size_t)count);
    }
    return true;
}

static void add_to_digest(void *state, const void *bytes, size_t size)
{
    XXH64_update(state, bytes, size);
}

bool file_digest(const struct file *file, int64_t offset, int64_t size, uint64_t *digest, struct error *err)
{
    XXH64_state_t *state = XXH64_createState();
    XXH64_reset(state, 0);
    bool ok = file_scan(file, offset, size, add_to_digest, state, err);
    *digest = XXH64_digest(state);
    XXH64_freeState(state);
    return ok;
}

void file_close(struct file *file)
{
    if (file->path)
        close(file->fd);
    free(file->path);
    *file = (struct file){0};
}

static bool read_to_end(gzFile stream, int64_t limit, struct text *contents, struct error *err)
{
    char piece[1 << 16];
    int count, cause;
    text_add(contents, "", 0);
    while (contents->size <= (size_t)limit && (count = gzread(stream, piece, sizeof piece)) > 0)
        text_add(contents, piece, (size_t)count);
    gzerror(stream, &cause);
    return cause == Z_OK ||
           fail(err, "%s", cause == Z_ERRNO ? strerror(errno) : "is a gzip file that is damaged or cut short");
}

bool file_load(const char *path, int64_t limit, struct text *contents, struct error *err)
{
    struct stat status;
    gzFile stream = stat(path, &status) == 0 ? gzopen(path, "rbe") : NULL;
    if (!stream)
        return fail(err, "%s: %s", path, strerror(errno));
    bool ok = status.st_size > limit || read_to_end(stream, limit, contents, err) || fail_in(err, "%s", path);
    gzclose(stream);
    if (status.st_size > limit || contents->size > (size_t)limit)
        return fail(err, "%s: is larger than the limit of %" PRId64 " MiB", path, limit / MIB);
    return ok && check_not_pointer(path, text_span(contents), err);
}

const struct file *file_set_open(struct file_set *set, const char *path, struct error *err)
{
    struct file *file = alloc_zeroed(1, sizeof *file);
    APPEND(set->files, set->count, file);
    return file_open(file, path, err) ? file : NULL;
}

void file_set_close(struct file_set *set)
{
    for (int i = 0; i < set->count; i++) {
        file_close(set->files[i]);
        free(set->files[i]);
    }
    free(set->files);
    *set = (struct file_set){0};
}

bool file_set_check_unchanged(const struct file_set *set, struct error *err)
{
    for (int i = 0; i < set->count; i++) {
        const struct file *file = set->files[i];
        struct stat status;
        if (fstat(file->fd, &status) != 0 || status.st_size != file->size ||
            times_of(&status).modified != file->times.modified)
            return fail(err, "%s: changed while it was being read; run the command again once it is final", file->path);
    }
    return true;
}

struct name_list folder_list(const char *folder, const char *ending)
{
    struct name_list list = {0};
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        if (entries[i]->d_name[0] != '.' && span_ends(span_of(entries[i]->d_name), ending))
            APPEND(list.names, list.count, alloc_printf("%s", entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return list;
}

void name_list_free(struct name_list *list)
{
    for (int i = 0; i < list->count; i++)
        free(list->names[i]);
    free(list->names);
    *list = (struct name_list){0};
}

bool path_exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

struct file_times path_times(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? times_of(&status) : (struct file_times){0};
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

char *path_join(const char *folder, const char *name)
{
    return alloc_printf("%s%s%s", folder, span_ends(span_of(folder), "/") ? "" : "/", name);
}

char *path_parent(const char *path)
{
    char *copy = alloc_printf("%s", path);
    char *parent = alloc_printf("%s", dirname(copy));
    free(copy);
    return parent;
}
