/* One of several processes that divide a job among them. */
#ifndef INGOT_COMMON_SHARE_H
#define INGOT_COMMON_SHARE_H

#include "common/base.h"

#define MAX_SHARES 65535

struct share {
    int number, count; /* from 1; a count of 0 means that the job is not divided */
};

/* The first of `total` items that belongs to the share after `number`. */
static inline int64_t share_end(int number, int count, int64_t total)
{
    return total * number / count;
}

#endif
