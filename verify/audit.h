/* Checks against a reference that do not depend on what a text happens to exercise. */
#ifndef INGOT_VERIFY_AUDIT_H
#define INGOT_VERIFY_AUDIT_H

#include "verify/compare.h"

/* Each check adds a sentence for every fault to a JSON array. */
void audit_add(json_t *findings, const char *format, ...) PRINTF(2, 3);

/* All that decides the model's maths besides its weights, in a form that does not depend on its container. */
json_t *audit_list_settings(const struct model *model);

/* `expected` is the reference's list. */
void audit_settings(const struct model *model, const json_t *expected, json_t *findings);

/* That an AMX expert folder is cut for a server with this many thread pools. */
void audit_pools(const struct model *model, int pools, json_t *findings);

/* Tokenizes `text` and the built-in text with both. The reference needs only its vocabulary. */
bool audit_tokens(const struct model *model, const struct model *reference, struct span text, json_t *findings,
                  struct error *err);

/* Call it before the weights are compared. It keeps the reference's maths, and gives its queries the model's scale. */
void audit_align(struct model *reference, const struct model *model);

/* Reports what rounding does not explain. */
void audit_weights(const struct comparison *comparison, json_t *findings);

#endif
