#include "tools/resume.h"

#include "common/digest.h"

#include <stdio.h>
#include <stdlib.h>

#define AT(field) offsetof(struct write_values, field)

/* clang-format off */
const struct option resume_options[] = {
    {"--force",      OPTION_FLAG,  NULL,      AT(force),      "replace an output that exists"},
    {"--shard",      OPTION_SHARE, "I/N",     AT(share),      "write only share I of N of the output's files, and leave them partial"},
    {"--join",       OPTION_INT,   "N",       AT(join),       "in place of --shard: check the N shares and complete the output"},
    {"--save-every", OPTION_INT,   "SECONDS", AT(save_every), "time between a calibration's saves, to resume from (default 120)"},
    {0},
};
/* clang-format on */

bool resume_check_usage(struct write_values *values, struct error *err)
{
    if (values->join != NOT_GIVEN && !share_of_join(values->join, &values->share, err))
        return false;
    if (values->calibration && values->share.count)
        return fail_usage(err, "calibration is sequential, and cannot be divided by --shard; use --imatrix");
    return values->save_every >= 0 || fail_usage(err, "--save-every must not be negative");
}

/* A folder's config is read whole when the model is opened, and is not among its files. */
static uint64_t add_config(uint64_t digest, const char *folder, const char *name)
{
    char *path = path_join(folder, name);
    struct file_times times = path_times(path);
    free(path);
    return digest_bytes(digest, &times, sizeof times);
}

struct output_job resume_job(const struct session *session, const struct write_values *values,
                             const struct model *model)
{
    uint64_t identity = digest_number(session->options_digest, path_times("/proc/self/exe").modified);
    identity = add_config(digest_span(identity, span_of(INGOT_VERSION)), model->path, "config.json");
    identity = add_config(identity, session->adapter ? session->adapter : model->path, "adapter_config.json");
    struct calibration *calibration = calibration_of(values);
    if (calibration || values->fold_scales)
        identity = digest_number(identity, session->isa);
    if (calibration) {
        int64_t tokens = calibration->chunks * calibration->length;
        identity = digest_bytes(identity, calibration->tokens, tokens * (int64_t)sizeof *calibration->tokens);
        identity = digest_number(identity, calibration->at_once);
    }
    return (struct output_job){&model->files, identity, values->share, &session->reporter};
}

void print_share(const struct session *session, const struct write_values *values, const struct output *output)
{
    int files = 0;
    int64_t bytes = 0;
    for (const struct output_file *file = output->files; file < output->files + output->count; file++) {
        files += !file->foreign;
        bytes += file->foreign ? 0 : file->size;
    }
    struct share share = values->share;
    if (session->json)
        print_json(json_pack("{si si si sI}", "shard", share.number, "shards", share.count, "file_count", files,
                             "bytes", (json_int_t)bytes));
    else
        printf("Shard %d/%d wrote %d of %d files (%.1f MB); when all have run, --join %d completes the output\n",
               share.number, share.count, files, output->count, 1e-6 * (double)bytes, share.count);
}
