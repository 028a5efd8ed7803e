/* Finds out how much of a journal is true. */
#include "common/output_job.h"

#include "common/digest.h"
#include "common/memory.h"

#include <stdlib.h>

#define BATCH 4096

static bool is_true(const struct output_job *job, const struct record *record, struct buffer *bytes)
{
    struct error ignored;
    if (record->kind != RECORD_BYTES)
        return true;
    const struct file *file = &job->files[record->number]->open;
    int64_t size = slab_bytes(record->slab);
    return file->path && buffer_reserve(bytes, size, &ignored) &&
           file_read_slab(file, record->slab, bytes->data, &ignored) &&
           digest_bytes(0, bytes->data, size) == record->digest;
}

static int64_t count_true(const struct output_job *job, const struct record *records, int64_t count)
{
    int64_t first_false = count;
#pragma omp parallel reduction(min : first_false)
    {
        struct buffer bytes = {0};
#pragma omp for schedule(dynamic, 4)
        for (int64_t i = 0; i < count; i++)
            if (i < first_false && !is_true(job, &records[i], &bytes))
                first_false = i;
        buffer_free(&bytes);
    }
    return first_false;
}

int64_t output_job_replay(struct output_job *job, const struct journal *journal, bool *complete)
{
    struct record *records = alloc_zeroed(BATCH, sizeof *records);
    int64_t trusted = 0, total = divide_up(journal->file.size, sizeof *records);
    *complete = false;
    for (int64_t count = BATCH; count == BATCH; trusted += count) {
        report_progress(job->reporter, trusted, total, "records");
        count = count_true(job, records, journal_read(journal, trusted, BATCH, records));
        for (const struct record *record = records; record < records + count; record++) {
            *complete |= record->kind == RECORD_COMPLETE;
            if (record->kind != RECORD_UNIT)
                continue;
            while (job->unit_count <= record->number)
                APPEND(job->done, job->unit_count, 0);
            job->done[record->number] = 1;
        }
    }
    report_progress(job->reporter, total, total, "records");
    free(records);
    return trusted;
}
