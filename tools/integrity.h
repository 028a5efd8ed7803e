/* ingot-inspect's checks of a file by itself: validation and digests. */
#ifndef INGOT_TOOLS_INTEGRITY_H
#define INGOT_TOOLS_INTEGRITY_H

#include "tools/command.h"
#include "verify/digests.h"

/* `experts` may be NULL. */
bool run_validation(const struct session *session, const char *path, const char *experts, struct error *err);
bool print_digests(const struct session *session, const char *path, enum digest_kind kind, struct error *err);
bool check_digests(const struct session *session, const char *path, const char *list, struct error *err);

#endif
