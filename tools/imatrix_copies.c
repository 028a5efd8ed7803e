#include "tools/imatrix_copies.h"

#include <stdlib.h>
#include <unistd.h>

/* The caller frees `*path`. */
static struct imatrix_target copy_at(const struct imatrix_copies *copies, int64_t chunks, char **path)
{
    struct imatrix_target target = copies->output;
    target.path = *path = alloc_printf("%s.at_%" PRId64, copies->output.path, chunks);
    return target;
}

bool copies_check(const struct imatrix_copies *copies, const struct imatrix_sum *sum, int64_t chunks, struct error *err)
{
    bool ok = true;
    for (int64_t done = copies->keep_every; ok && done && done <= chunks; done += copies->keep_every) {
        char *path;
        ok = imatrix_check_target(copy_at(copies, sum->chunks + done, &path), err);
        free(path);
    }
    return ok;
}

bool copies_save(struct imatrix_copies *copies, const struct imatrix_sum *sum, int64_t first, int64_t end,
                 int64_t chunks, struct error *err)
{
    char *path;
    struct imatrix_target target = copy_at(copies, sum->chunks, &path);
    bool stays = copies->keep_every && end % copies->keep_every == 0;
    bool due = copies->renew_every && end / copies->renew_every > first / copies->renew_every && end < chunks;

    /* A passing copy is removed later, so it never takes the place of a file that is there. */
    bool saves = stays || (due && !path_exists(path)), ok = !saves || imatrix_write(sum, target, err);
    if (saves && ok) {
        copies_release(copies, true);
        copies->passing = stays ? NULL : alloc_printf("%s", path);
    }
    free(path);
    return ok;
}

void copies_release(struct imatrix_copies *copies, bool superseded)
{
    if (copies->passing && superseded)
        unlink(copies->passing);
    free(copies->passing);
    copies->passing = NULL;
}
