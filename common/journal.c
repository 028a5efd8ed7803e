#include "common/journal.h"

#include "common/digest.h"

#include <errno.h>
#include <unistd.h>

#define RECORD_SIZE ((int64_t)sizeof(struct record))

static uint64_t seal_of(const struct journal *journal, int64_t place, const struct record *record)
{
    return digest_bytes(digest_number(journal->identity, place), record, offsetof(struct record, seal));
}

int64_t journal_read(const struct journal *journal, int64_t first, int64_t most, struct record *records)
{
    int64_t count = pread(journal->file.fd, records, (size_t)(most * RECORD_SIZE), first * RECORD_SIZE) / RECORD_SIZE;
    int64_t sound = 0;
    while (sound < count && records[sound].seal == seal_of(journal, first + sound, &records[sound]))
        sound++;
    return sound;
}

bool journal_cut(struct journal *journal, int64_t count, struct error *err)
{
    journal->count = count;
    return ftruncate(journal->file.fd, count * RECORD_SIZE) == 0 ||
           fail(err, "%s: cannot write: %s", journal->file.path, strerror(errno));
}

bool journal_add(struct journal *journal, struct record record, struct error *err)
{
    int64_t place = journal->count++;
    record.seal = seal_of(journal, place, &record);
    return file_write(&journal->file, place * RECORD_SIZE, RECORD_SIZE, &record, err);
}
