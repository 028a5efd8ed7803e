/* A job's saved state: its parts, the job's identity, the length of the journal at the time, and an XXH64 of all that.
 */
#include "common/output_job.h"

#include "common/memory.h"

#include <stdlib.h>
#include <unistd.h>

struct trailer {
    uint64_t identity;
    int64_t records;
    uint64_t digest;
};

#define TRAILER_SIZE ((int64_t)sizeof(struct trailer))
#define DIGEST_SIZE ((int64_t)sizeof(uint64_t))

static char *state_path(const struct output_job *job)
{
    return alloc_printf("%s.partial-state", job->outputs[job->output_count - 1]->stem);
}

void output_job_drop_state(const struct output_job *job)
{
    char *path = state_path(job), *unfinished = alloc_printf("%s.partial", path);
    unlink(unfinished);
    unlink(path);
    free(unfinished);
    free(path);
}

bool output_job_find_state(struct output_job *job, struct error *err)
{
    char *path = state_path(job);
    struct file file = {0};
    struct trailer trailer;
    struct error ignored;
    uint64_t digest;
    bool ok = output_check_not_input(path, job->inputs, err);
    job->has_state = file_open(&file, path, &ignored) &&
                     file_read(&file, file.size - TRAILER_SIZE, TRAILER_SIZE, &trailer, &ignored) &&
                     trailer.identity == job->journals->identity && trailer.records <= job->journals->count &&
                     file_digest(&file, 0, file.size - DIGEST_SIZE, &digest, &ignored) && digest == trailer.digest;
    if (ok && !job->has_state)
        output_job_drop_state(job);
    file_close(&file);
    free(path);
    return ok;
}

static bool write_state(struct output_file *file, const struct state_part *parts, int count, struct trailer trailer,
                        struct error *err)
{
    bool ok = true;
    for (int i = 0; ok && i < count; i++)
        ok = output_write(file, file->written, parts[i].bytes, parts[i].size, err);
    return ok && output_write(file, file->written, &trailer, TRAILER_SIZE - DIGEST_SIZE, err) &&
           file_digest(&file->open, 0, file->written, &trailer.digest, err) &&
           output_write(file, file->written, &trailer.digest, DIGEST_SIZE, err);
}

bool output_job_save(struct output_job *job, const struct state_part *parts, int count, struct error *err)
{
    if (!output_job_sync(job, err))
        return false;
    int64_t size = TRAILER_SIZE;
    for (int i = 0; i < count; i++)
        size += parts[i].size;
    char *path = state_path(job);
    struct output output = {.replace = true};
    output_add(&output, path, (struct text){0}, size);
    bool ok =
        output_create(&output, job->inputs, err) &&
        write_state(output.files, parts, count, (struct trailer){job->journals->identity, job->journals->count}, err) &&
        output_commit(&output, err);
    err->transient = !ok; /* the last state is still good */
    output_close(&output);
    free(path);
    return ok;
}

bool output_job_load(const struct output_job *job, const struct state_part *parts, int count, struct error *err)
{
    char *path = state_path(job);
    struct file file = {0};
    bool ok = file_open(&file, path, err);
    for (int64_t i = 0, at = 0; ok && i < count; at += parts[i++].size)
        ok = file_read(&file, at, parts[i].size, parts[i].bytes, err);
    file_close(&file);
    free(path);
    return ok;
}
