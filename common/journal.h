/* A file of fixed records that says what a job has written. Each record is sealed with the job's identity and its own
 * place, so one that is torn, or is another job's, ends the journal. */
#ifndef INGOT_COMMON_JOURNAL_H
#define INGOT_COMMON_JOURNAL_H

#include "common/file.h"

enum record_kind {
    RECORD_BYTES = 1, /* `slab` of file `number` was written, and had this digest */
    RECORD_UNIT,      /* all the bytes of unit `number` are in earlier records */
    RECORD_COMPLETE,  /* and so are all others */
};

struct record {
    int64_t kind, number;
    struct slab slab;
    uint64_t digest, seal;
};

struct journal {
    struct file file;
    uint64_t identity;
    _Atomic int64_t count; /* where the next record goes */
};

/* Reads up to `most` records from number `first`, and returns how many of them are sound. */
int64_t journal_read(const struct journal *journal, int64_t first, int64_t most, struct record *records);

/* Keeps the first `count` records. */
bool journal_cut(struct journal *journal, int64_t count, struct error *err);

/* Safe from any thread. */
bool journal_add(struct journal *journal, struct record record, struct error *err);

#endif
