/* Lists of digests. A line is either sha256sum's, `HEX  FILE`, or a tensor's, `xxh64  HEX  NAME`, over its stored
 * bytes. */
#ifndef INGOT_VERIFY_DIGESTS_H
#define INGOT_VERIFY_DIGESTS_H

#include "common/json.h"
#include "common/reporter.h"

enum digest_kind { DIGEST_OF_TENSORS, DIGEST_OF_FILES, DIGEST_KINDS };

/* An object from names to digests in hexadecimal. The files are a GGUF's shards, or all of a folder's but its
 * SHA256SUMS and hidden ones. NULL on failure. */
json_t *digests_compute(const char *path, enum digest_kind kind, const struct reporter *reporter, struct error *err);

/* Adds a list's lines to such objects. */
bool digests_parse(struct span list, json_t *digests[DIGEST_KINDS], struct error *err);

/* Adds a sentence for each digest that differs, is missing or is not listed, and counts those that match. A list for
 * several files in one folder may name other files too. */
int digests_compare(const json_t *found, const json_t *listed, bool may_list_more, json_t *findings);

#endif
