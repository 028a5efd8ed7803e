#include "common/output.h"

#include "common/digest.h"
#include "common/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define WRITEBACK_STEP (16 * MIB)

void output_add(struct output *output, const char *path, struct text start, int64_t size)
{
    APPEND(output->files, output->count,
           (struct output_file){
               .path = alloc_printf("%s", path),
               .partial_path = alloc_printf("%s.partial", path),
               .size = size,
               .start = start,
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

bool output_check_not_input(const char *path, const struct file_set *inputs, struct error *err)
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

/* Partial files have their room already. A file system that states no size is left to fail when it is full. */
static bool check_room(const struct output *output, struct error *err)
{
    int64_t needed = 0;
    for (const struct output_file *file = output->files; file < output->files + output->count; file++) {
        struct stat status;
        int64_t held = stat(file->partial_path, &status) == 0 ? 512 * status.st_blocks : 0;
        needed += file->foreign || file->published ? 0 : MAX(file->size - held, 0);
    }
    struct statvfs disk;
    char *folder = path_parent(output->files->path);
    double room = statvfs(folder, &disk) == 0 && disk.f_blocks ? (double)disk.f_bavail * (double)disk.f_frsize : -1;
    free(folder);
    return room < 0 || room >= (double)needed ||
           fail(err, "%s: needs %.1f MB, but the disk has %.1f MB free", output->files->path, 1e-6 * (double)needed,
                1e-6 * room);
}

bool output_check(const struct output *output, const struct file_set *inputs, struct error *err)
{
    for (int i = 0; i < output->count; i++) {
        const struct output_file *file = &output->files[i];
        if (!output_check_not_input(file->path, inputs, err) ||
            !output_check_not_input(file->partial_path, inputs, err) ||
            (!file->published && !check_free(file->path, output->replace, err)))
            return false;
    }
    return !output->count || check_room(output, err);
}

bool output_begin(struct output_file *file, bool fresh, struct error *err)
{
    int fd = file->open.fd;
    bool reserved = (!fresh || ftruncate(fd, 0) == 0) &&
                    (!file->size || fallocate(fd, 0, 0, file->size) == 0 || errno == EOPNOTSUPP) &&
                    ftruncate(fd, file->size) == 0;
    return (reserved || fail(err, "%s: cannot reserve %.1f MB: %s", file->path, 1e-6 * file->size, strerror(errno))) &&
           output_write(file, 0, text_span(&file->start).data, (int64_t)file->start.size, err);
}

bool output_create(struct output *output, const struct file_set *inputs, struct error *err)
{
    bool ok = output_check(output, inputs, err);
    for (struct output_file *file = output->files; ok && file < output->files + output->count; file++)
        ok = file_claim(&file->open, file->partial_path, file->path, err) && output_begin(file, true, err);
    return ok;
}

bool output_write(struct output_file *file, int64_t offset, const void *bytes, int64_t size, struct error *err)
{
    return output_write_slab(file, slab_of(offset, size), bytes, err);
}

bool output_write_slab(struct output_file *file, struct slab slab, const void *bytes, struct error *err)
{
    int64_t size = slab_bytes(slab);
    if (file->foreign)
        return true;
    slab = slab.run == slab.stride ? slab_of(slab.offset, size) : slab;
    assert(slab.offset + (slab.lines - 1) * slab.stride + slab.run <= file->size);
    for (int64_t i = 0; i < slab.lines; i++)
        if (!file_write(&file->open, slab.offset + i * slab.stride, slab.run, (const char *)bytes + i * slab.run, err))
            return false;
    int64_t before = atomic_fetch_add(&file->written, size);
    if (before / WRITEBACK_STEP != (before + size) / WRITEBACK_STEP)
        sync_file_range(file->open.fd, 0, 0, SYNC_FILE_RANGE_WRITE); /* a failure shows at the final fsync */
    return !file->journal ||
           journal_add(file->journal, (struct record){RECORD_BYTES, file->number, slab, digest_bytes(0, bytes, size)},
                       err);
}

static bool publish(struct output_file *file, struct error *err)
{
    file->published = file->published || rename(file->partial_path, file->path) == 0;
    return file->published || fail_device(err, "%s: cannot rename into place: %s", file->path, strerror(errno));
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

bool output_sync(const struct output *output, struct error *err)
{
    for (int i = 0; i < output->count; i++)
        if (!output->files[i].foreign && !file_sync(&output->files[i].open, err))
            return false;
    return true;
}

bool output_commit(struct output *output, struct error *err)
{
    if (!output_sync(output, err))
        return false;
    for (int i = 0; i < output->count; i++)
        if (!output->files[i].published && !check_free(output->files[i].path, output->replace, err))
            return false;
    /* Without its first file, a set that is half old and half new cannot be loaded by mistake. */
    if (output->count > 1 && !output->files[0].published)
        unlink(output->files[0].path);
    for (int i = output->count - 1; i >= 0; i--)
        if (!publish(&output->files[i], err))
            return false;
    sync_folder(output->files[0].path);
    return true;
}

bool output_save(const char *path, struct text contents, bool replace, const struct file_set *inputs, struct error *err)
{
    struct output output = {.replace = replace};
    output_add(&output, path, contents, (int64_t)contents.size);
    bool ok = output_create(&output, inputs, err) && output_commit(&output, err);
    output_close(&output);
    return ok;
}

bool output_check_name(const char *path, bool replace, const struct file_set *inputs, struct error *err)
{
    struct output output = {.replace = replace};
    output_add(&output, path, (struct text){0}, 0);
    bool ok = output_create(&output, inputs, err);
    output_close(&output);
    return ok;
}

void output_close(struct output *output)
{
    for (int i = 0; i < output->count; i++) {
        struct output_file *file = &output->files[i];
        if (file->open.path && !file->published && !output->keep)
            unlink(file->partial_path);
        file_close(&file->open);
        text_free(&file->start);
        free(file->path);
        free(file->partial_path);
    }
    free(output->files);
    free(output->stem);
    *output = (struct output){0};
}
