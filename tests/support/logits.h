/* A whole forward pass, for tests that compare logits. */
#ifndef INGOT_TESTS_SUPPORT_LOGITS_H
#define INGOT_TESTS_SUPPORT_LOGITS_H

#include "engine/forward.h"

/* The logits at every position of one sequence, or NULL. The caller frees them. It closes the backend. */
float *all_logits(const struct model *model, struct backend *backend, enum arithmetic arithmetic, enum latent_form form,
                  const int32_t *ids, int64_t length, struct error *err);

#endif
