/* The copies of an importance matrix that are saved while it is gathered. Each is a whole file, `OUTPUT.at_CHUNKS`. */
#ifndef INGOT_TOOLS_IMATRIX_COPIES_H
#define INGOT_TOOLS_IMATRIX_COPIES_H

#include "formats/imatrix_write.h"

struct imatrix_copies {
    struct imatrix_target output;
    int keep_every;  /* chunks between copies that stay; waves must end there. 0 for none */
    int renew_every; /* chunks between copies that each last until the next. 0 for none */
    char *passing;   /* the last of those */
};

/* Refuses the names of the copies that would stay, if any is taken, before `chunks` chunks are added to the sum. */
bool copies_check(const struct imatrix_copies *copies, const struct imatrix_sum *sum, int64_t chunks,
                  struct error *err);

/* Saves what is due after the chunks from `first` up to `end`, of a run of `chunks`. */
bool copies_save(struct imatrix_copies *copies, const struct imatrix_sum *sum, int64_t first, int64_t end,
                 int64_t chunks, struct error *err);

/* The passing copy is removed only if something `superseded` it. */
void copies_release(struct imatrix_copies *copies, bool superseded);

#endif
