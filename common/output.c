#include "common/output.h"

#include "common/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define WRITEBACK_STEP (16 * MIB)

void output_add(struct output *output, const char *path, int64_t size)
{
    APPEND(output->files, output->count,
           (struct output_file){
               .path = alloc_printf("%s", path),
               .partial_path = alloc_printf("%s.partial", path),
               .size = size,
               .fd = -1,
           });
}

int64_t output_size(const struct output *output)
{
    int64_t size = 0;
    for (int i = 0; i < output->count; i++)
        size += output->files[i].size;
    return size;
}

bool output_make_folder(const char *path, bool *made, struct error *err)
{
    *made = mkdir(path, 0777) == 0;
    int cause = errno;
    return *made || path_is_folder(path) || fail(err, "%s: cannot create the folder: %s", path, strerror(cause));
}

static bool check_not_input(const char *path, const struct file_set *inputs, struct error *err)
{
    for (int i = 0; i < inputs->count; i++)
        if (path_same_file(path, inputs->files[i]->path))
            return fail(err, "%s: is the input %s; choose another output name", path, inputs->files[i]->path);
    return true;
}

static bool check_free(const char *path, bool replace, struct error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return fail(err, "%s: exists and is not a regular file", path);
    return replace || !path_exists(path) || fail(err, "%s: already exists; pass --force to replace it", path);
}

/* A partial file that nobody holds locked was left by a killed run, and is taken over. */
static bool create_partial(struct output_file *file, struct error *err)
{
    int fd = open(file->partial_path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    if (fd < 0)
        return fail(err, "%s: cannot create: %s", file->partial_path, strerror(errno));

    struct stat opened, named;
    bool busy = (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) || fstat(fd, &opened) != 0 ||
                stat(file->partial_path, &named) != 0 || opened.st_ino != named.st_ino;
    if (busy) {
        close(fd);
        return fail(err, "%s: another process is writing this output", file->path);
    }
    file->fd = fd;

    bool reserved = ftruncate(fd, 0) == 0 &&
                    (!file->size || fallocate(fd, 0, 0, file->size) == 0 || errno == EOPNOTSUPP) &&
                    ftruncate(fd, file->size) == 0;
    return reserved || fail(err, "%s: cannot reserve %.1f MB: %s", file->path, 1e-6 * file->size, strerror(errno));
}

bool output_check(const struct output *output, const struct file_set *inputs, struct error *err)
{
    for (int i = 0; i < output->count; i++) {
        const struct output_file *file = &output->files[i];
        if (!check_not_input(file->path, inputs, err) || !check_not_input(file->partial_path, inputs, err) ||
            !check_free(file->path, output->replace, err))
            return false;
    }
    return true;
}

bool output_create(struct output *output, const struct file_set *inputs, struct error *err)
{
    if (!output_check(output, inputs, err))
        return false;
    for (int i = 0; i < output->count; i++)
        if (!create_partial(&output->files[i], err))
            return false;
    return true;
}

bool output_write(struct output_file *file, int64_t offset, const void *bytes, int64_t size, struct error *err)
{
    assert(offset + size <= file->size);
    for (int64_t done = 0; done < size;) {
        ssize_t count = pwrite(file->fd, (const char *)bytes + done, (size_t)(size - done), offset + done);
        if (count < 0)
            return fail(err, "%s: cannot write: %s", file->path, strerror(errno));
        done += count;
    }
    int64_t before = atomic_fetch_add(&file->written, size);
    if (before / WRITEBACK_STEP != (before + size) / WRITEBACK_STEP)
        sync_file_range(file->fd, 0, 0, SYNC_FILE_RANGE_WRITE); /* a failure shows at the final fsync */
    return true;
}

bool output_write_slab(struct output_file *file, struct slab slab, const void *bytes, struct error *err)
{
    if (slab.run == slab.stride)
        return output_write(file, slab.offset, bytes, slab_bytes(slab), err);
    bool ok = true;
    for (int64_t line = 0; ok && line < slab.lines; line++)
        ok = output_write(file, slab.offset + line * slab.stride, (const char *)bytes + line * slab.run, slab.run, err);
    return ok;
}

static bool publish(struct output_file *file, struct error *err)
{
    if (rename(file->partial_path, file->path) != 0)
        return fail(err, "%s: cannot rename into place: %s", file->path, strerror(errno));
    close(file->fd);
    file->fd = -1;
    return true;
}

static void sync_folder(const char *path)
{
    char *parent = path_parent(path);
    int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
    free(parent);
}

bool output_commit(struct output *output, struct error *err)
{
    for (int i = 0; i < output->count; i++) {
        const struct output_file *file = &output->files[i];
        if (fsync(file->fd) != 0)
            return fail(err, "%s: cannot write: %s", file->path, strerror(errno));
        if (!check_free(file->path, output->replace, err))
            return false;
    }
    /* Without its first file, a set that is half old and half new cannot be loaded by mistake. */
    if (output->count > 1)
        unlink(output->files[0].path);
    for (int i = output->count - 1; i >= 0; i--)
        if (!publish(&output->files[i], err))
            return false;
    sync_folder(output->files[0].path);
    return true;
}

void output_close(struct output *output)
{
    for (int i = 0; i < output->count; i++) {
        struct output_file *file = &output->files[i];
        if (file->fd >= 0) {
            unlink(file->partial_path);
            close(file->fd);
        }
        free(file->path);
        free(file->partial_path);
    }
    free(output->files);
    *output = (struct output){0};
}
