#include "common/file.h"

#include "common/memory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static bool check_not_pointer(const char *path, struct span start, struct error *err)
{
    return !span_starts(start, "version https://git-lfs") ||
           fail(err, "%s: is a Git LFS pointer, not the file itself; run `git lfs pull`", path);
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

    char start[32];
    int64_t size = MIN(file->size, (int64_t)sizeof start);
    return file_read(file, 0, size, start, err) && check_not_pointer(path, (struct span){start, (size_t)size}, err);
}

bool file_read(const struct file *file, int64_t offset, int64_t size, void *into, struct error *err)
{
    for (int64_t done = 0; done < size;) {
        ssize_t count = pread(file->fd, (char *)into + done, (size_t)(size - done), offset + done);
        if (count < 0)
            return fail(err, "%s: cannot read at byte %" PRId64 ": %s", file->path, offset + done, strerror(errno));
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

void file_close(struct file *file)
{
    if (file->path)
        close(file->fd);
    free(file->path);
    *file = (struct file){0};
}

static bool read_to_end(int fd, int64_t limit, struct text *contents, struct error *err)
{
    struct stat status;
    bool fits = fstat(fd, &status) != 0 || status.st_size <= limit;
    text_add(contents, "", 0);
    while (fits) {
        char piece[1 << 16];
        ssize_t count = read(fd, piece, sizeof piece);
        if (count <= 0)
            return count == 0 || fail(err, "%s", strerror(errno));
        text_add(contents, piece, (size_t)count);
        fits = contents->size <= (size_t)limit;
    }
    return fail(err, "is larger than the limit of %" PRId64 " MiB", limit / MIB);
}

bool file_load(const char *path, int64_t limit, struct text *contents, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail(err, "%s: %s", path, strerror(errno));
    bool ok = read_to_end(fd, limit, contents, err) || fail_in(err, "%s", path);
    close(fd);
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
