/* Digests that tell whether bytes are still the same. They guard against accidents, not against attackers. */
#ifndef INGOT_COMMON_DIGEST_H
#define INGOT_COMMON_DIGEST_H

#include "common/text.h"

#include <xxhash.h>

/* Each continues `digest`, which starts at any value. */
static inline uint64_t digest_bytes(uint64_t digest, const void *bytes, int64_t size)
{
    return XXH3_64bits_withSeed(bytes, (size_t)size, digest);
}

static inline uint64_t digest_span(uint64_t digest, struct span text)
{
    return digest_bytes(digest, text.data, (int64_t)text.size);
}

static inline uint64_t digest_number(uint64_t digest, int64_t number)
{
    return digest_bytes(digest, &number, sizeof number);
}

#endif
