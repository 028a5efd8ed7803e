#include "common/output_job.h"

#include "common/digest.h"
#include "common/memory.h"

#include <stdlib.h>
#include <unistd.h>

static char *journal_path(const struct output *output, struct share share)
{
    return share.count ? alloc_printf("%s.partial-journal-%d-of-%d", output->stem, share.number, share.count)
                       : alloc_printf("%s.partial-journal", output->stem);
}

static bool is_last_step(const struct output_job *job)
{
    return job->share.count && !job->share.number;
}

void output_job_add(struct output_job *job, struct output *output)
{
    APPEND(job->outputs, job->output_count, output);
}

bool output_job_check(const struct output *output, const struct file_set *inputs, struct error *err)
{
    char *path = journal_path(output, (struct share){0});
    bool ok = path_exists(path) || output_check(output, inputs, err);
    free(path);
    return ok;
}

/* Each share gets a run of each output's files, of about equal bytes. */
static void list_files(struct output_job *job)
{
    for (int i = 0; i < job->output_count; i++) {
        struct output *output = job->outputs[i];
        double before = 0, total = (double)output_size(output) + 1;
        for (struct output_file *file = output->files; file < output->files + output->count; file++) {
            int count = job->file_count, middle = (int)((before + 0.5 * (double)file->size) / total * job->share.count);
            int owner = job->share.count ? middle + 1 : 0;
            before += (double)file->size;
            file->number = count;
            file->foreign = job->share.number && owner != job->share.number;
            APPEND(job->owners, count, owner);
            APPEND(job->files, job->file_count, file);
        }
    }
}

static uint64_t whole_identity(const struct output_job *job)
{
    uint64_t identity = job->identity;
    for (int i = 0; i < job->inputs->count; i++) {
        const struct file *input = job->inputs->files[i];
        identity = digest_bytes(digest_number(identity, input->size), &input->times, sizeof input->times);
    }
    for (int i = 0; i < job->file_count; i++) {
        const struct output_file *file = job->files[i];
        identity = digest_span(digest_number(identity, file->size), span_of(path_name(file->path)));
        identity = digest_span(identity, text_span(&file->start));
    }
    return identity;
}

/* Opens what is left of a share's files, under either name: the run may have ended while it renamed them. */
static bool open_remains(struct output_job *job, int share, struct error *err)
{
    for (int i = 0; i < job->file_count; i++) {
        struct output_file *file = job->files[i];
        if (job->owners[i] != share)
            continue;
        bool partial = path_exists(file->partial_path);
        file->published = !partial && path_exists(file->path);
        if (partial ? !file_claim(&file->open, file->partial_path, file->path, err)
                    : file->published && !file_open(&file->open, file->path, err))
            return false;
    }
    return true;
}

/* A file under its final name is the job's only if the job was complete. */
static void disown_published(struct output_job *job)
{
    for (int i = 0; i < job->file_count; i++)
        if (job->files[i]->published) {
            file_close(&job->files[i]->open);
            job->files[i]->published = false;
            job->journals->count = job->unit_count = 0;
        }
}

static bool has_sizes(const struct output_job *job, int share)
{
    for (int i = 0; i < job->file_count; i++)
        if (job->owners[i] == share && job->files[i]->open.size != job->files[i]->size)
            return false;
    return true;
}

/* The journal stays closed if there is none. */
static bool take_up(struct output_job *job, struct journal *journal, struct share share, bool *complete,
                    struct error *err)
{
    char *path = journal_path(job->outputs[job->output_count - 1], share);
    bool exists = path_exists(path);
    *complete = false;
    journal->identity = digest_bytes(job->identity, &share, sizeof share);
    bool ok = output_check_not_input(path, job->inputs, err) &&
              (!exists || file_claim(&journal->file, path, job->files[0]->path, err));
    free(path);
    if (!ok || !exists || !journal_read(journal, 0, 1, &(struct record){0}))
        return ok;
    if (!open_remains(job, share.number, err))
        return false;
    journal->count = output_job_replay(job, journal, complete);
    *complete = *complete && has_sizes(job, share.number);
    return true;
}

static bool check_names(const struct output_job *job, struct error *err)
{
    bool ok = true;
    for (int i = 0; ok && i < job->output_count; i++)
        ok = output_check(job->outputs[i], job->inputs, err);
    return ok;
}

static bool gather_shares(struct output_job *job, struct error *err)
{
    int missing = 0;
    error_set(err, false, "%s: the set is not complete; run these shards again, with the same options and source:",
              job->files[0]->path);
    for (int i = 0; i < job->journal_count; i++) {
        struct journal *journal = &job->journals[i];
        struct error cause;
        bool complete, opened = take_up(job, journal, (struct share){i + 1, job->share.count}, &complete, &cause);
        if (opened && complete)
            continue;
        missing++;
        error_append(err, "\n  %d/%d: %s", i + 1, job->share.count,
                     !opened               ? cause.text
                     : !journal->file.path ? "has not run"
                     : journal->count      ? "did not finish, or its files are damaged"
                                           : "ran with another source, other options or another build");
    }
    job->complete = true;
    return !missing && check_names(job, err);
}

static bool begin_writing(struct output_job *job, struct error *err)
{
    struct journal *journal = job->journals;
    bool fresh = !journal->count;
    char *path = journal_path(job->outputs[job->output_count - 1], job->share);
    bool ok = (journal->file.path || file_claim(&journal->file, path, job->files[0]->path, err)) &&
              (job->share.count || output_job_find_state(job, err)) && journal_cut(journal, journal->count, err);
    free(path);
    for (int i = 0; ok && i < job->file_count; i++) {
        struct output_file *file = job->files[i];
        file->journal = journal;
        ok = file->foreign || ((file->open.path || file_claim(&file->open, file->partial_path, file->path, err)) &&
                               output_begin(file, fresh, err));
    }
    return ok;
}

static bool begin_own(struct output_job *job, struct error *err)
{
    struct journal *journal = job->journals;
    job->resumed = true; /* until it is known that nothing would be lost */
    if (!take_up(job, journal, job->share, &job->complete, err))
        return false;
    if (!job->complete)
        disown_published(job);
    if (!check_names(job, err))
        return false;
    job->resumed = journal->count;
    if (job->resumed)
        report_note(job->reporter, "resuming: what an earlier run wrote was read back and is kept");
    else if (journal->file.size)
        report_note(job->reporter, "starting over: the partial output is damaged, or is from another source, other "
                                   "options or another build");
    return job->complete || begin_writing(job, err);
}

bool output_job_start(struct output_job *job, struct error *err)
{
    list_files(job);
    job->identity = whole_identity(job);
    job->journal_count = is_last_step(job) ? job->share.count : 1;
    job->journals = alloc_zeroed((size_t)job->journal_count, sizeof *job->journals);
    if (job->share.count > 1 && job->file_count == job->output_count)
        return fail_usage(err, "--shard divides files, and the output is one; split it with --split-max-size");
    for (int i = 0; i < job->file_count; i++)
        if (!output_check_not_input(job->files[i]->partial_path, job->inputs, err))
            return false;
    job->started = is_last_step(job) ? gather_shares(job, err) : begin_own(job, err);
    return job->started;
}

bool output_job_has_unit(const struct output_job *job, int64_t number)
{
    return number < job->unit_count && job->done[number];
}

bool output_job_add_unit(struct output_job *job, int64_t number, struct error *err)
{
    return journal_add(job->journals, (struct record){RECORD_UNIT, number}, err);
}

bool output_job_sync(const struct output_job *job, struct error *err)
{
    bool ok = true;
    for (int i = 0; ok && i < job->output_count; i++)
        ok = output_sync(job->outputs[i], err);
    return ok && file_sync(&job->journals->file, err);
}

static bool finish(struct output_job *job, struct error *err)
{
    bool ok = file_set_check_unchanged(job->inputs, err) &&
              (job->complete || journal_add(job->journals, (struct record){RECORD_COMPLETE}, err));
    if (job->share.number)
        return ok && output_job_sync(job, err);
    for (int i = 0; ok && i < job->output_count; i++)
        ok = output_commit(job->outputs[i], err);
    return ok;
}

bool output_job_end(struct output_job *job, bool ok, struct error *err)
{
    ok = ok && finish(job, err);
    bool resumable = !ok && job->started && err->transient;
    bool keep = ok ? job->share.number : resumable || is_last_step(job) || (!job->started && job->resumed);
    if (resumable)
        error_append(err, "\n  The work so far is kept, and the same command resumes it");
    for (int i = 0; i < job->output_count; i++)
        job->outputs[i]->keep = keep;
    if (!keep && job->started)
        output_job_drop_state(job);
    for (int i = 0; i < job->journal_count; i++) {
        if (!keep && job->journals[i].file.path)
            unlink(job->journals[i].file.path);
        file_close(&job->journals[i].file);
    }
    free(job->journals);
    free(job->done);
    free(job->owners);
    free(job->files);
    free(job->outputs);
    *job = (struct output_job){0};
    return ok;
}
